/* Four GPUs, whose minor numbers run backwards. The file /tmp/nvml, or the one that NVML_STATE
   names, has lines such as "process DEVICE PID", "mig DEVICE 1", "lost DEVICE 1", "init 0 CODE"
   and "busy DEVICE PERCENT". A GPU with no such line does not tell its utilisation. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
} process;

typedef struct {
    char legacy_id[16];
    unsigned domain, bus, device;
} pci;

enum { OK = 0, NOT_SUPPORTED = 3, TOO_SMALL = 7, GPU_IS_LOST = 15, MOST = 16 };

static unsigned values_of(const char *kind, unsigned device, unsigned *values) {
    FILE *file = fopen(getenv("NVML_STATE") ? getenv("NVML_STATE") : "/tmp/nvml", "r");
    char word[16];
    unsigned count = 0, number;
    while (file && count < MOST && fscanf(file, "%15s %u %u", word, &number, values + count) == 3)
        count += !strcmp(word, kind) && number == device;
    if (file) fclose(file);
    return count;
}

static unsigned value_of(const char *kind, unsigned device) {
    unsigned values[MOST];
    return values_of(kind, device, values) ? values[0] : 0;
}

int nvmlInitWithFlags(unsigned flags) { return value_of("init", 0); }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 4, OK; }
int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) { return *minor = 4 - handle, OK; }
int nvmlDeviceGetPciInfo_v3(long handle, pci *place) { return place->bus = 16 * handle, OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    return *handle = index + 1, value_of("lost", index) ? GPU_IS_LOST : OK;
}

int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    return *current = *pending = value_of("mig", handle - 1), OK;
}

int nvmlDeviceGetUtilizationRates(long handle, unsigned *percents) {
    unsigned values[MOST];
    if (!values_of("busy", handle - 1, values)) return NOT_SUPPORTED;
    return percents[0] = values[0], percents[1] = 50, OK;
}

int nvmlDeviceGetName(long handle, char *name, unsigned size) {
    return snprintf(name, size, "NVIDIA GeForce RTX 3090"), OK;
}

int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-%ld", handle - 1), OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, process *found) {
    unsigned room = *count, pids[MOST];
    *count = values_of("process", handle - 1, pids);
    for (unsigned n = 0; n < *count && n < room; n++) found[n] = (process){pids[n]};
    return *count > room ? TOO_SMALL : OK;
}
