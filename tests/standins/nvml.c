/* libnvidia-ml.so.1. A handle is 1 + the GPU's index, plus 1000 for each step through its MIG instances. */
#include "steer.h"
#include <nvml.h>

#define MIB (1ull << 20)
#define TOTAL_MIB 81559
#define RESERVED_MIB 618

static const char *gpu(nvmlDevice_t device)
{
	return gpu_at((uintptr_t)device % 1000 - 1);
}

static int instance(nvmlDevice_t device)
{
	return (uintptr_t)device / 1000 - 1;
}

/* The setting MIG has a letter for each instance: b for busy, i for idle, w for an idle one of all seven slices. */
static unsigned long long used_mib(nvmlDevice_t device)
{
	if (instance(device) >= 0) {
		char letter = setting("MIG", gpu(device), "")[instance(device)];
		return letter == 'b' ? 5000 : letter == 'w' ? 249 : 36;
	}
	return number("USED_MIB", gpu(device), 1);
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
	/* After NVML_INIT_FLAG_NO_ATTACH the real one finds no GPU by its address. */
	return flags ? NVML_ERROR_INVALID_ARGUMENT : fault("NVML", NULL);
}

nvmlReturn_t nvmlShutdown(void)
{
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
	const char *known = setting("DRIVER", NULL, NULL);
	return known ? snprintf(version, length, "%s", known), NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device)
{
	for (uintptr_t index = 0; gpu_at(index); index++)
		if (!strcasecmp(gpu_at(index), id))
			return *device = (nvmlDevice_t)(index + 1), fault("NVML_HANDLE", id);
	return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
	snprintf(name, length, "%s", setting("NAME", NULL, "Stand-in GPU"));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
	if (instance(device) >= 0)
		snprintf(uuid, length, "MIG-%s-%d", gpu(device), instance(device));
	else
		snprintf(uuid, length, "GPU-%s", gpu(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t *bar1)
{
	*bar1 = (nvmlBAR1Memory_t){.bar1Total = number("BAR1_MIB", gpu(device), 131072) * MIB};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetC2cModeInfoV(nvmlDevice_t device, nvmlC2cModeInfo_v1_t *info)
{
	info->isC2cEnabled = 1;
	return number("COHERENT", gpu(device), 0) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	unsigned long long used = used_mib(device) + RESERVED_MIB;
	*memory = (nvmlMemory_t){.total = TOTAL_MIB * MIB, .used = used * MIB, .free = (TOTAL_MIB - used) * MIB};
	return fault("NVML_QUERY", gpu(device));
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	if (memory->version != nvmlMemory_v2 || !number("MEMORY_V2", NULL, 1))
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	memory->total = TOTAL_MIB * MIB;
	memory->reserved = RESERVED_MIB * MIB;
	memory->used = used_mib(device) * MIB;
	memory->free = memory->total - memory->reserved - memory->used;
	return NVML_SUCCESS;
}

/* Processes 1 and up are jobs, which hold no memory yet. The MPS server follows them. */
#define MPS_SERVER 9000

static nvmlReturn_t list_processes(unsigned jobs, bool server, unsigned *count, nvmlProcessInfo_t *processes)
{
	unsigned room = *count;
	if ((*count = jobs + server) > room)
		return NVML_ERROR_INSUFFICIENT_SIZE;
	for (unsigned index = 0; index < *count; index++)
		processes[index] = index < jobs ? (nvmlProcessInfo_t){.pid = 1 + index} :
						  (nvmlProcessInfo_t){.pid = MPS_SERVER, .usedGpuMemory = 28 * MIB};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes)
{
	return list_processes(number("PROCESSES", gpu(device), 0), setting("MPS", gpu(device), NULL), count, processes);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes)
{
	return list_processes(number("MPS_CLIENTS", gpu(device), 0), false, count, processes);
}

nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length)
{
	snprintf(name, length, "%s", pid == MPS_SERVER ? "/usr/bin/nvidia-cuda-mps-server" : "python");
	return is("MPS", NULL, "nameless") ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
	*mode = number("EXCLUSIVE", gpu(device), 0) ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *mode, unsigned *pending)
{
	*mode = *pending = setting("MIG", gpu(device), NULL) ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
	*count = 7;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *part)
{
	*part = (nvmlDevice_t)((uintptr_t)device + 1000 * (index + 1));
	return index < strlen(setting("MIG", gpu(device), "")) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes)
{
	attributes->gpuInstanceSliceCount = setting("MIG", gpu(device), "")[instance(device)] == 'w' ? 7 : 1;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node)
{
	*node = number("MEMORY_NODE", gpu(device), 0);
	return *node ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *serial, unsigned length)
{
	const char *known = setting("SERIAL", gpu(device), NULL);
	return known ? snprintf(serial, length, "%s", known), NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* The setting NVLINKS has a digit for each link: 1 if it is active. */
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active)
{
	const char *links = setting("NVLINKS", gpu(device), "");
	if (link >= strlen(links))
		return *links ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_NOT_SUPPORTED;
	*active = links[link] == '1' ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
	return NVML_SUCCESS;
}

/* Every GPU has had errors that were corrected, and some before its last reset. */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
					 unsigned long long *count)
{
	bool fresh = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
	*count = fresh ? number("ECC_ERRORS", gpu(device), 0) : 77;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
				       unsigned *failed)
{
	*corrected = *uncorrected = 1;
	*pending = is("REMAP", gpu(device), "pending"), *failed = is("REMAP", gpu(device), "failed");
	return NVML_SUCCESS;
}

/* Every GPU has had an error in its SRAM. The setting SRAM is "failed" for one that has had too many. */
nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *status)
{
	if (status->version != nvmlEccSramErrorStatus_v1)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	status->aggregateUncParity = status->aggregateUncBucketOther = 1;
	status->bThresholdExceeded = is("SRAM", gpu(device), "failed");
	return fault("SRAM", gpu(device));
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields)
{
	if (count != 1 || fields->fieldId != NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
		abort();
	/* A driver from before this field leaves the value as it finds it. */
	fields->nvmlReturn = setting("RECOVERY", gpu(device), NULL) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
	fields->value.uiVal = number("RECOVERY", gpu(device), 1);
	return NVML_SUCCESS;
}
