#include <value.h>
int PyInit_answer(void) { return VALUE; }
