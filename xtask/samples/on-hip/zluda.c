// A stand-in for ZLUDA that links ROCm and a compiler, as the real one does. It asks them for their
// facts, and has the program that FAKE_ZLUDA names write the row of its cache.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <signal.h>
#endif

int hipInit(unsigned flags);
int hipGetDeviceCount(int *count);
int hipGetDevicePropertiesR0600(void *properties, int device);
int hipDeviceGetAttribute(int *value, int attribute, int device);
int rocblas_initialize(void);
int compiler_version(void);

int cuInit(unsigned flags) {
    int count = 0, value;
    if (getenv("FAKE_ASKS_MORE")) return hipDeviceGetAttribute(&value, 0, 0);
    return hipInit(flags) || rocblas_initialize() || hipGetDeviceCount(&count) || count != 1;
}

int cuDeviceGet(int *device, int ordinal) { return *device = 0; }

int cuCtxCreate_v2(void **context, unsigned flags, int device) { return 0; }

// A library that only the module with `mix` needs, and that is unloaded again.
static int plugin_version(const char *ptx) {
    int version = 0;
#ifndef _WIN32
    void *plugin = strstr(ptx, ".entry mix") ? dlopen("./plugin.so", RTLD_NOW) : NULL;
    if (plugin) version = ((int (*)(void))dlsym(plugin, "compiler_version"))(), dlclose(plugin);
    if (strstr(ptx, ".entry gather") && remove("kill-once") == 0) raise(SIGKILL);
#endif
    return version;
}

static int run(char *command) {
#ifdef _WIN32
    // Wine fails to start a process now and then, which CI knows by the error's number.
    STARTUPINFOA startup = {sizeof startup};
    PROCESS_INFORMATION child;
    DWORD status = 1;
    if (!CreateProcessA(NULL, command, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child))
        return fprintf(stderr, "os error %lu\n", GetLastError());
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    return status;
#else
    return system(command);
#endif
}

int cuModuleLoadData(void **module, const char *fatbin) {
    int properties[368] = {0};
    char path[2000], command[4000];
    const char *ptx = fatbin + 80;
    if (hipGetDevicePropertiesR0600(properties, 0)) return 1;
    snprintf(path, sizeof path, "%s/ptx", getenv("ZLUDA_CACHE_DIR"));
    FILE *file = fopen(path, "wb");
    fputs(ptx, file);
    fclose(file);
    snprintf(command, sizeof command, "%s %s %d %d.%d.%d", getenv("FAKE_ZLUDA"), (char *)properties + 1160,
             properties[348 / 4], VERSION, compiler_version(), plugin_version(ptx));
    return run(command);
}
