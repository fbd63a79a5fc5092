#include "offset.h"
#include "solver.h"

int solve(void) { return OFFSET + 0; }
