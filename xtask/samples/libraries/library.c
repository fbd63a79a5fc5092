/* Each DLL in this folder is this file with other macros; see build.sh. */
#define EXPORT __declspec(dllexport)
#define IMPORT __declspec(dllimport)

#ifdef HELPER
EXPORT int HELPER(void) { return 1; }
#else
EXPORT int cuInit(void) { return 0; }
#ifndef LOST
EXPORT int cuLaunchKernel(void) { return 0; }
#endif
#endif

#ifdef SYSTEM
IMPORT int GetTickCount(void);
IMPORT int hipInit(void);
void *__delayLoadHelper2(void *descriptor, void *slot) { return 0; }
EXPORT int cuMore(void) { return GetTickCount() + hipInit(); }
#endif

#ifdef NEEDS
IMPORT int help(void);
EXPORT int cuMore(void) { return help(); }
#endif
