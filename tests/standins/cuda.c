/* libcuda.so.1, as far as the probe uses it, and as strict as the real one was seen to be. */
#include "vram.h"
#include <cuda.h>

#define REQUIRE(condition, error) \
	if (!(condition))         \
	return error

COUNTED(contexts)
static bool started;
static const char *current;

/* CUDA_VISIBLE_DEVICES holds UUIDs, and the stand-in NVML makes those from the address. */
static const char *visible(int ordinal)
{
	const char *allowed = getenv("CUDA_VISIBLE_DEVICES"), *address;
	for (int index = 0; (address = gpu_at(index)); index++)
		if ((!allowed || strstr(allowed, address)) && !ordinal--)
			return address;
	return NULL;
}

CUresult cuInit(unsigned flags)
{
	CUresult status = fault("INIT", visible(0));
	started = !status && visible(0);
	return status ?: started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count)
{
	REQUIRE(started, CUDA_ERROR_NOT_INITIALIZED);
	for (*count = 0; visible(*count); ++*count)
		;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return visible(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device)
{
	unsigned domain, bus, slot;
	sscanf(visible(device), "%x:%x:%x", &domain, &bus, &slot);
	snprintf(id, length, "%04X:%02X:%02X.0", domain, bus, slot);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
	snprintf(name, length, "Stand-in GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	const char *gpu = visible(device);
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_INTEGRATED:
		return *value = number("INTEGRATED", gpu, 0), CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		return *value = number("EXPORT", gpu, 0) != CUDA_ERROR_NOT_SUPPORTED, CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
		return *value = number("RDMA_SUPPORTED", gpu, 1), CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
		return *value = number("VMM", gpu, 1), CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		return *value = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		return *value = number("ORDERING", gpu, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER), CUDA_SUCCESS;
	default:
		abort();
	}
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	const char *gpu = visible(device);
	note("context %s %s", gpu, getenv("CUDA_VISIBLE_DEVICES") ?: "all");
	CUresult status = fault("CONTEXT", gpu);
	REQUIRE(!status, status);
	held_contexts++;
	*context = (CUcontext)gpu;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	held_contexts--;
	current = NULL;
	return fault("RELEASE", visible(device));
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	current = (const char *)context;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
	if (limit != CU_LIMIT_STACK_SIZE && limit != CU_LIMIT_PRINTF_FIFO_SIZE && limit != CU_LIMIT_MALLOC_HEAP_SIZE)
		abort();
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope)
{
	REQUIRE(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, CUDA_ERROR_INVALID_VALUE);
	note("flush %s", current);
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size)
{
	REQUIRE(current, CUDA_ERROR_INVALID_CONTEXT);
	size_t skew = number("SKEW", current, 0);
	struct vram *vram = vram_create(skew + size, VRAM_NAME);
	vram_map(vram, reserve(vram->size));
	*pointer = (CUdeviceptr)vram->base + skew;
	return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer)
{
	vram_destroy(vram_holding((void *)pointer, 1));
	return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
	return vram_copy((void *)to, from, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
	return fault("COPY", current) ?: vram_copy(to, (void *)from, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static struct vram *created;

CUresult cuMemGetAllocationGranularity(size_t *grain, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	*grain = 4 << 20;
	return option == CU_MEM_ALLOC_GRANULARITY_MINIMUM ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
		     unsigned long long flags)
{
	REQUIRE(!flags && size % (4 << 20) == 0 && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
			properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
			properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
			visible(properties->location.id) == current && !properties->allocFlags.compressionType &&
			properties->allocFlags.gpuDirectRDMACapable == number("RDMA_SUPPORTED", current, 1),
		CUDA_ERROR_INVALID_VALUE);
	*handle = (uintptr_t)(created = vram_create(size, VRAM_NAME "-vmm"));
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	vram_destroy((struct vram *)handle);
	created = NULL;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	*pointer = (CUdeviceptr)reserve(size);
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr pointer, size_t size)
{
	return munmap((void *)pointer, size) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr pointer, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
		  unsigned long long flags)
{
	vram_map((struct vram *)handle, (char *)pointer);
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t size)
{
	vram_holding((void *)pointer, size)->base = NULL;
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc *access, size_t count)
{
	bool right = count == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE &&
		     access->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
	return right ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#ifndef OLD_DRIVER
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr pointer, size_t size, CUmemRangeHandleType type,
				       unsigned long long flags)
{
	REQUIRE(current, CUDA_ERROR_INVALID_CONTEXT);
	struct vram *vram = vram_holding((void *)pointer, size);
	size_t page = sysconf(_SC_PAGESIZE);
	REQUIRE(vram && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && pointer % page == 0 && size % page == 0,
		CUDA_ERROR_INVALID_VALUE);
	CUresult status = fault("EXPORT", current) ?: vram == created ? fault("VMM_EXPORT", current) : 0;
	REQUIRE(!status, status);
	bool pcie = flags == CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE;
	REQUIRE(!flags || (pcie && number("COHERENT", current, 0)), CUDA_ERROR_NOT_SUPPORTED);
	note("export %s %s %zu", current, pcie ? "pcie" : "default", size);
	*(int *)handle = vram_export(vram, (char *)pointer - vram->base, pcie);
	return CUDA_SUCCESS;
}
#endif
