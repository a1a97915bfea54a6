/* Four GPUs. The file that NVML_PROCESSES names has a line "device pid" for each process. */
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
} process;

enum { OK = 0, TOO_SMALL = 7 };

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 4, OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { return *handle = index + 1, OK; }

int nvmlDeviceGetName(long handle, char *name, unsigned size) {
    return snprintf(name, size, "NVIDIA A100-SXM4-80GB"), OK;
}

int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-%ld", handle - 1), OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, process *found) {
    FILE *file = fopen(getenv("NVML_PROCESSES"), "r");
    unsigned room = *count, device, pid;
    for (*count = 0; fscanf(file, "%u %u", &device, &pid) == 2;)
        if (device == handle - 1 && ++*count <= room)
            found[*count - 1] = (process){pid};
    fclose(file);
    return *count > room ? TOO_SMALL : OK;
}
