/* libhsa-runtime64.so.1. Agent 1 is the CPU and 2 + n a GPU. A GPU's pools are 10 * agent + a kind. */
#include "vram.h"
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

/* The allocation lies this far into its dma-buf. Not a multiple of the page size, on purpose. */
#define OFFSET 0x61200

enum { GROUP_POOL, FINE_POOL, COARSE_POOL, POOLS };

COUNTED(runtimes)
static uint64_t owner;

static const char *gpu(uint64_t agent)
{
	return gpu_at((int)agent - 2);
}

hsa_status_t hsa_init(void)
{
	hsa_status_t status = fault("INIT", NULL);
	held_runtimes += !status;
	return status;
}

hsa_status_t hsa_shut_down(void)
{
	held_runtimes--;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value)
{
	*(bool *)value = true;
	return attribute == HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data)
{
	hsa_status_t status = HSA_STATUS_SUCCESS;
	for (uint64_t agent = 1; !status && (agent == 1 || gpu(agent)); agent++)
		status = visit((hsa_agent_t){agent}, data);
	return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value)
{
	unsigned domain = 0, bus = 0, slot = 0;
	sscanf(gpu(agent.handle) ?: "", "%x:%x:%x", &domain, &bus, &slot);
	switch ((int)attribute) {
	case HSA_AGENT_INFO_DEVICE:
		*(hsa_device_type_t *)value = gpu(agent.handle) ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_DOMAIN:
		return *(uint32_t *)value = domain, HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_BDFID:
		return *(uint32_t *)value = bus << 8 | slot << 3, HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
		return strncpy(value, "Stand-in AMD GPU", 64), HSA_STATUS_SUCCESS;
	default:
		abort();
	}
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *),
						void *data)
{
	hsa_status_t status = HSA_STATUS_SUCCESS;
	for (int kind = 0; !status && kind < POOLS; kind++)
		status = visit((hsa_amd_memory_pool_t){10 * agent.handle + kind}, data);
	return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute, void *value)
{
	int kind = pool.handle % 10;
	switch (attribute) {
	case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
		*(hsa_amd_segment_t *)value = kind == GROUP_POOL ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
		*(uint32_t *)value = kind == FINE_POOL ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED :
							 HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED:
		return *(bool *)value = true, HSA_STATUS_SUCCESS;
	case HSA_AMD_MEMORY_POOL_INFO_LOCATION:
		*(hsa_amd_memory_pool_location_t *)value = is("HOST_MEMORY", NULL, "pool") ?
								   HSA_AMD_MEMORY_POOL_LOCATION_CPU :
								   HSA_AMD_MEMORY_POOL_LOCATION_GPU;
		return HSA_STATUS_SUCCESS;
	default:
		abort();
	}
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **pointer)
{
	if (pool.handle % 10 != COARSE_POOL)
		return (hsa_status_t)HSA_STATUS_ERROR_INVALID_MEMORY_POOL;
	owner = pool.handle / 10;
	note("context %s all", gpu(owner));
	struct vram *vram = vram_create(OFFSET + size, VRAM_NAME);
	vram_map(vram, reserve(vram->size));
	*pointer = vram->base + OFFSET;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_free(void *pointer)
{
	vram_destroy(vram_holding(pointer, 1));
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_pointer_info(const void *pointer, hsa_amd_pointer_info_t *info, void *(*allocate)(size_t),
				  uint32_t *count, hsa_agent_t **accessible)
{
	if (info->size != sizeof *info || !vram_holding(pointer, 1))
		abort();
	info->type = HSA_EXT_POINTER_TYPE_HSA;
	info->agentOwner.handle = is("HOST_MEMORY", NULL, "allocation") ? 1 : owner;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size)
{
	return vram_copy(to, from, size) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

#ifndef OLD_DRIVER
hsa_status_t hsa_amd_portable_export_dmabuf(const void *pointer, size_t size, int *fd, uint64_t *offset)
{
	struct vram *vram = vram_holding(pointer, size);
	hsa_status_t status = vram ? fault("EXPORT", gpu(owner)) : HSA_STATUS_ERROR_INVALID_ALLOCATION;
	if (!status) {
		*fd = vram_export(vram, 0, false);
		/* Returning 0 shows what would happen to a caller that dropped the offset. */
		*offset = number("DROP_OFFSET", NULL, 0) ? 0 : (char *)pointer - vram->base;
	}
	return status;
}

hsa_status_t hsa_amd_portable_close_dmabuf(int fd)
{
	return close(fd) ? HSA_STATUS_ERROR_RESOURCE_FREE : HSA_STATUS_SUCCESS;
}
#endif
