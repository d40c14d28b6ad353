/* Takes the place of libibverbs under the real NCCL: three InfiniBand NICs that list, register and connect.
 * They move no byte: whatever is sent runs out of retries, as if the peer were gone.
 * It is preloaded too, since NCCL crashes on a NIC that has no path in sysfs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr
#define NICS 3
#define RETRY_VENDOR_ERROR 0x81

static struct ibv_device devices[NICS] = {{.name = "mlx5_0"}, {.name = "mlx5_1"}, {.name = "mlx5_10"}};
static const char *const paths[NICS] = {
	"/sys/devices/pci0000:b0/0000:b0:00.0",
	"/sys/devices/pci0000:a0/0000:a8:00.0",
	"/sys/devices/pci0000:c0/0000:c0:00.0",
};

struct completions {
	struct ibv_cq cq;
	struct ibv_wc failed;
};

char *realpath(const char *path, char *out)
{
	char own[128];
	for (int i = 0; i < NICS; i++) {
		snprintf(own, sizeof own, "/sys/class/infiniband/%.16s/device", devices[i].name);
		if (!strcmp(path, own))
			return out ? strcpy(out, paths[i]) : strdup(paths[i]);
	}
	char *(*real)(const char *, char *) = dlvsym(RTLD_NEXT, "realpath", "GLIBC_2.3");
	return real(path, out);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	struct completions *queue = (struct completions *)qp->send_cq;
	for (; request; request = request->next)
		if (request->send_flags & IBV_SEND_SIGNALED)
			queue->failed = (struct ibv_wc){
				.wr_id = request->wr_id,
				.status = IBV_WC_RETRY_EXC_ERR,
				.vendor_err = RETRY_VENDOR_ERROR,
				.qp_num = qp->qp_num,
			};
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *out)
{
	struct completions *queue = (struct completions *)cq;
	if (queue->failed.status == IBV_WC_SUCCESS)
		return 0;
	*out = queue->failed;
	queue->failed.status = IBV_WC_SUCCESS;
	return 1;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	static struct ibv_device *list[] = {&devices[0], &devices[1], &devices[2], NULL};
	if (count)
		*count = NICS;
	return list;
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = calloc(1, sizeof *context);
	context->device = device;
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	context->ops.poll_cq = poll_cq;
	return context;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	for (;;)
		pause();
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	*attributes = (struct ibv_device_attr){
		.phys_port_cnt = 1,
		.max_qp = 1 << 17,
		.sys_image_guid = 1 + (context->device - devices),
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *old)
{
	struct ibv_port_attr *attributes = (struct ibv_port_attr *)old;
	attributes->state = IBV_PORT_ACTIVE;
	attributes->link_layer = IBV_LINK_LAYER_INFINIBAND;
	attributes->active_speed = 128; /* NDR */
	attributes->active_width = 2; /* four lanes */
	attributes->active_mtu = IBV_MTU_4096;
	attributes->lid = 7;
	attributes->gid_tbl_len = 1;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){.raw = {0xfe, 0x80, [15] = 1 + (context->device - devices)}};
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof *pd);
	pd->context = context;
	return pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	struct ibv_mr *mr = calloc(1, sizeof *mr);
	*mr = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = address, .length = length, .lkey = 1, .rkey = 1};
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	return ibv_reg_mr(pd, address, length, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	if (fd >= 0)
		return ibv_reg_mr(pd, (void *)iova, length, access);
	errno = EBADF;
	return NULL;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *own, struct ibv_comp_channel *channel,
			     int vector)
{
	struct completions *queue = calloc(1, sizeof *queue);
	queue->cq.context = context;
	queue->cq.cq_context = own;
	return &queue->cq;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	static uint32_t numbers;
	struct ibv_qp *qp = calloc(1, sizeof *qp);
	qp->context = pd->context;
	qp->qp_context = attributes->qp_context;
	qp->pd = pd;
	qp->send_cq = attributes->send_cq;
	qp->recv_cq = attributes->recv_cq;
	qp->qp_num = ++numbers;
	return qp;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask, struct ibv_qp_init_attr *initial)
{
	return EOPNOTSUPP;
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
	return "unknown";
}

/* NCCL wants to find these, and they have nothing to do. */
int ibv_fork_init(void) { return 0; }
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask) { return 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { return 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return 0; }
int ibv_dereg_mr(struct ibv_mr *mr) { return 0; }
int ibv_dealloc_pd(struct ibv_pd *pd) { return 0; }
int ibv_close_device(struct ibv_context *context) { return 0; }
void ibv_free_device_list(struct ibv_device **list) {}
void ibv_ack_async_event(struct ibv_async_event *event) {}
