int solve(void);
