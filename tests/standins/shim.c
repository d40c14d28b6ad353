/* Preloaded over the real libibverbs: lets a real soft-RoCE device register stand-in GPU memory. */
#include "peer.h"

#undef ibv_reg_mr
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static struct {
	struct ibv_mr *region;
	struct window window;
} open_regions[64];

static struct ibv_mr *kept(struct ibv_mr *region, struct window *window)
{
	int error = errno, slot = 0;
	if (!region) {
		close_window(window);
		errno = error;
		return NULL;
	}
	while (open_regions[slot].region)
		slot++;
	open_regions[slot].region = region;
	open_regions[slot].window = *window;
	held_regions++;
	return region;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	struct window window;
	if ((errno = peermem_window(&window, pd->context->device->name, address, length, access)))
		return NULL;
	if (window.mapping)
		address = window.start, access = window.access;
	return kept(REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access), &window);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	struct window window;
	if ((errno = dmabuf_window(&window, pd->context->device->name, fd, offset, length, iova, access)))
		return NULL;
	if (!window.mapping)
		return kept(REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access), &window);
	return kept(REAL(ibv_reg_mr_iova2)(pd, window.start, length, iova, window.access), &window);
}

int ibv_dereg_mr(struct ibv_mr *region)
{
	int error = REAL(ibv_dereg_mr)(region);
	for (int slot = 0; !error && slot < 64; slot++)
		if (open_regions[slot].region == region) {
			close_window(&open_regions[slot].window);
			open_regions[slot].region = NULL;
			held_regions--;
		}
	return error;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return (errno = fault("CREATE_QP", pd->context->device->name)) ? NULL : REAL(ibv_create_qp)(pd, attributes);
}
