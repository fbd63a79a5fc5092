#include <stdio.h>

int main(void) { return puts("7.0.0") < 0; }
