int PyInit_answer(void) { return 0; }
