// What zluda.c links as HIP. Its GPU is the one that FAKE_GPU and FAKE_CLOCK give.
#include <stdlib.h>
#include <string.h>

int hipInit(unsigned flags) { return 0; }

int hipGetDeviceCount(int *count) { return *count = getenv("FAKE_GPU") != NULL, 0; }

int hipDeviceGetAttribute(int *value, int attribute, int device) { return *value = 0; }

int hipGetDevicePropertiesR0600(int *properties, int device) {
    properties[348 / 4] = getenv("FAKE_CLOCK") ? atoi(getenv("FAKE_CLOCK")) : 2000000;
    strcpy((char *)properties + 1160, getenv("FAKE_GPU"));
    return 0;
}
