/* Preloaded in place of libibverbs' devices: InfiniBand, RoCE and EFA NICs that no kernel here has.
 * Real pyverbs runs on top. Each NIC checks keys, access flags and addressing as the real kind does.
 * A clock plays its rate: a request completes when the link would have carried it and all that came before. */
#include "peer.h"
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <stddef.h>
#include <time.h>

#undef ibv_reg_mr
#undef ibv_query_port
#define LID 23
#define GID_TABLE 16
#define NAME(context) ((context)->device->name)
#define FAIL(error) return errno = (error), NULL

struct region {
	struct ibv_mr mr;
	struct window window;
	uint64_t iova;
};
struct completion {
	struct ibv_wc wc;
	double due;
	struct pair *pair;
	unsigned requests;
};
struct queue {
	struct ibv_cq cq;
	unsigned first, count;
	double link_free_at;
	char *copied_to; /* a stream repeats one request, whose bytes need to be copied only once */
	size_t copied;
	struct completion ring[];
};
struct pair {
	struct ibv_qp_ex ex;
	unsigned access, peer, qkey, peer_qkey, operations, send_psn, receive_psn, mtu;
	unsigned depth, queued, unsignalled, most_copied;
	int stream_status;
	bool addressed, used, swallows, stalls, signals_all;
	double write_gbps, read_gbps;
	struct ibv_send_wr request;
	struct ibv_sge piece;
	int error;
};

COUNTED(pairs)
static struct ibv_device devices[300];
static struct region *regions[4096];
static struct pair *pairs[4096];
static unsigned last_key, last_pair;
static double gbps_once[300];

static bool is_efa(struct ibv_context *context)
{
	return is("KIND", NAME(context), "efa");
}

static unsigned efa_capabilities(struct ibv_context *context)
{
	const char *can = setting("EFA", NAME(context), "read write");
	return (strstr(can, "read") ? EFADV_DEVICE_ATTR_CAPS_RDMA_READ : 0) | (strstr(can, "write") ? 1 << 3 : 0);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(301, sizeof *list);
	char *names = strdup(setting("NICS", NULL, "mlx5_0")), *rest = names, *name;
	for (*count = 0; (name = strsep(&rest, ",")) && *name; ++*count) {
		strcpy((list[*count] = &devices[*count])->name, name);
		list[*count]->node_type = is("KIND", name, "iwarp") ? IBV_NODE_RNIC : IBV_NODE_CA;
	}
	free(names);
	return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
__be64 ibv_get_device_guid(struct ibv_device *device) { return 1; }
int ibv_get_device_index(struct ibv_device *device) { return device - devices; }

static char *reach(uint32_t key, uint64_t address, size_t length, unsigned access)
{
	struct region *region = key < 4096 ? regions[key] : NULL;
	if (!region || (region->window.access & access) != access || address < region->iova ||
	    address + length > region->iova + region->mr.length)
		return NULL;
	return region->window.start + (address - region->iova);
}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static enum ibv_wc_status move_bytes(struct pair *pair, struct queue *queue, struct ibv_send_wr *request, bool writes)
{
	struct pair *peer = pairs[pair->peer];
	struct ibv_sge *piece = request->sg_list;
	unsigned access = writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
	char *local = reach(piece->lkey, piece->addr, piece->length, writes ? 0 : IBV_ACCESS_LOCAL_WRITE);
	char *remote = reach(request->wr.rdma.rkey, request->wr.rdma.remote_addr, piece->length, access);
	if (!pair->addressed || !peer || peer->ex.qp_base.state != IBV_QPS_RTS || peer->qkey != pair->peer_qkey ||
	    peer->receive_psn != pair->send_psn || peer->mtu != pair->mtu)
		return IBV_WC_RETRY_EXC_ERR;
	if (!local)
		return IBV_WC_LOC_PROT_ERR;
	if (!remote || !(peer->access & access))
		return IBV_WC_REM_ACCESS_ERR;
	char *to = writes ? remote : local;
	if (to != queue->copied_to || piece->length > queue->copied)
		memcpy(to, writes ? local : remote, piece->length < pair->most_copied ? piece->length : pair->most_copied);
	queue->copied = to == queue->copied_to && queue->copied > piece->length ? queue->copied : piece->length;
	queue->copied_to = to;
	return IBV_WC_SUCCESS;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	struct pair *pair = (struct pair *)qp;
	struct queue *queue = (struct queue *)qp->send_cq;
	double posted = now();
	for (; request; request = request->next) {
		bool writes = request->opcode == IBV_WR_RDMA_WRITE;
		*bad = request;
		if (qp->state != IBV_QPS_RTS || (!writes && request->opcode != IBV_WR_RDMA_READ))
			return EINVAL;
		if (pair->queued == pair->depth)
			return ENOMEM;
		bool starts_stream = !pair->used && pair->depth > 1;
		if (!pair->used || pair->depth == 1)
			note("%s %s", pair->depth > 1 ? "stream" : writes ? "write" : "read", NAME(qp->context));
		pair->used = true, pair->queued++, pair->unsignalled++;
		if (starts_stream) {
			pair->stalls = is("STREAM", NAME(qp->context), "stall");
			pair->stream_status = fault("STREAM", NAME(qp->context));
		}
		if (pair->stalls)
			continue;
		enum ibv_wc_status status = pair->stream_status ?: move_bytes(pair, queue, request, writes);
		double gbps = writes ? pair->write_gbps : pair->read_gbps;
		queue->link_free_at = (posted > queue->link_free_at ? posted : queue->link_free_at) +
				      (gbps ? request->sg_list->length * 8 / gbps / 1e9 : 0);
		if (!status && pair->swallows && regions[request->wr.rdma.rkey]->window.mapping)
			continue;
		if (!status && !pair->signals_all && !(request->send_flags & IBV_SEND_SIGNALED))
			continue;
		if (queue->count == queue->cq.cqe)
			abort();
		queue->ring[(queue->first + queue->count++) % queue->cq.cqe] = (struct completion){
			{.wr_id = request->wr_id, .status = status}, queue->link_free_at, pair, pair->unsignalled};
		pair->unsignalled = 0;
	}
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completion)
{
	struct queue *queue = (struct queue *)cq;
	struct completion *next = &queue->ring[queue->first];
	if (!queue->count || next->due > now())
		return 0;
	*completion = next->wc;
	next->pair->queued -= next->requests;
	queue->first = (queue->first + 1) % cq->cqe, queue->count--;
	return 1;
}

/* Whether another process has had a NIC open while this one has. Each holds a lock on one file until it ends. */
static bool has_company(void)
{
	static int file = -1;
	static bool seen;
	char path[1024];
	snprintf(path, sizeof path, "%s/company", getenv("STANDIN_DIR"));
	if (file < 0 && (file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) >= 0)
		fcntl(file, F_SETLK, &(struct flock){.l_type = F_RDLCK});
	struct flock other = {.l_type = F_WRLCK};
	return seen |= !fcntl(file, F_GETLK, &other) && other.l_type != F_UNLCK;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	char path[1024];
	if ((errno = fault("OPEN", device->name)))
		return NULL;
	if (setting("GBPS_ONCE", device->name, NULL)) {
		gbps_once[device - devices] = atof(setting("GBPS_ONCE", device->name, "0"));
		snprintf(path, sizeof path, "%s/GBPS_ONCE@%s", getenv("STANDIN_DIR"), device->name);
		unlink(path);
	}
	struct ibv_context *context = calloc(1, sizeof *context);
	*context = (struct ibv_context){.device = device, .ops = {.post_send = post_send, .poll_cq = poll_cq}};
	return context;
}

int ibv_close_device(struct ibv_context *context) { return free(context), 0; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	*attributes = (struct ibv_device_attr){
		.vendor_id = is_efa(context) ? 0x1d0f : 0x02c9,
		.atomic_cap = is_efa(context) ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
		.max_qp_wr = 32768,
		.max_srq = is_efa(context) ? 0 : 1024,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *old)
{
	struct ibv_port_attr *attributes = (struct ibv_port_attr *)old;
	bool roce = is("KIND", NAME(context), "roce") || is("KIND", NAME(context), "iwarp");
	attributes->active_mtu = number("MTU", NAME(context), 4096) == 1024 ? IBV_MTU_1024 : IBV_MTU_4096;
	attributes->max_msg_sz = is_efa(context) ? 8928 : 1 << 30;
	attributes->pkey_tbl_len = 8;
	attributes->gid_tbl_len = GID_TABLE;
	attributes->lid = roce ? 0 : LID + port;
	attributes->flags = number("GRH_REQUIRED", NAME(context), 0) ? IBV_QPF_GRH_REQUIRED : 0;
	attributes->link_layer = roce ? IBV_LINK_LAYER_ETHERNET : is_efa(context) ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_INFINIBAND;
	return 0;
}

/* The setting PKEYS lists the table in hexadecimal. */
static unsigned pkey_at(struct ibv_context *context, int index)
{
	char *rest = (char *)setting("PKEYS", NAME(context), "ffff");
	unsigned key;
	do
		key = strtoul(rest + (*rest == ','), &rest, 16);
	while (index--);
	return key;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
	return *key = htobe16(pkey_at(context, index)), 0;
}

/* The setting GIDS has a letter for each entry: . empty, l and L link-local, a and A IPv4; capitals are RoCE v2.
 * X is an IPv4 address of another network namespace, and D one that connects and gets no answer. */
static char gid_letter(struct ibv_context *context, unsigned index)
{
	const char *table = setting("GIDS", NAME(context), "lLaA");
	return index < strlen(table) ? table[index] : '.';
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	char letter = gid_letter(context, index) | 0x20;
	*gid = strchr("axd", letter) ? (union ibv_gid){.raw = {[10] = 0xff, 0xff, 192, 0, 2, 1 + index}} :
	       letter == 'l' ? (union ibv_gid){.raw = {0xfe, 0x80, [15] = 1}} :
			       (union ibv_gid){0};
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	char letter = gid_letter(context, index);
	entry->gid_type = letter < 'a' ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
	return letter == '.' ? ENODATA : ibv_query_gid(context, port, index, &entry->gid);
}

static bool names_own_port(struct ibv_context *context, struct ibv_ah_attr *address)
{
	union ibv_gid own;
	ibv_query_gid(context, address->port_num, address->grh.sgid_index, &own);
	bool by_gid = address->is_global && own.global.interface_id && !memcmp(&own, &address->grh.dgid, sizeof own);
	note("address %s port %d gid %d", NAME(context), address->port_num, by_gid ? address->grh.sgid_index : -1);
	if (number("NO_LOOPBACK", NAME(context), 0) || gid_letter(context, address->grh.sgid_index) == 'D')
		return false;
	if (is_efa(context) || is("KIND", NAME(context), "roce"))
		return by_gid;
	return address->dlid == LID + address->port_num && (by_gid || !number("GRH_REQUIRED", NAME(context), 0));
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return memcpy(malloc(sizeof(struct ibv_pd)), &(struct ibv_pd){.context = context}, sizeof(struct ibv_pd));
}

int ibv_dealloc_pd(struct ibv_pd *pd) { return free(pd), 0; }

static struct ibv_mr *new_region(struct ibv_pd *pd, struct window window, size_t length, uint64_t iova, unsigned access)
{
	unsigned can = efa_capabilities(pd->context);
	unsigned allowed = IBV_ACCESS_LOCAL_WRITE | (can & 1 ? IBV_ACCESS_REMOTE_READ : 0) | (can & 8 ? IBV_ACCESS_REMOTE_WRITE : 0);
	if (is_efa(pd->context) && access & ~allowed & ~IBV_ACCESS_OPTIONAL_RANGE)
		FAIL(EOPNOTSUPP);
	note("register %s %s", NAME(pd->context), access & IBV_ACCESS_RELAXED_ORDERING ? "relaxed" : "strict");
	struct region *region = regions[++last_key] = malloc(sizeof *region);
	*region = (struct region){{.pd = pd, .length = length, .lkey = last_key, .rkey = last_key}, window, iova};
	held_regions++;
	return &region->mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	struct window window;
	if ((errno = peermem_window(&window, NAME(pd->context), address, length, access)))
		return NULL;
	if (!window.mapping)
		window = (struct window){.start = address, .access = access};
	return new_region(pd, window, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

/* Plays amdgpu for the next MOVES imports: 2 MiB of this process go from VRAM to GTT, as the file FDINFO shows. */
static void move_to_host(const char *nic)
{
	static int moved, moves[300];
	int index = 0;
	while (strcmp(devices[index].name, nic))
		index++;
	if (moves[index]++ >= number("MOVES", nic, 0))
		return;
	moved += 2048;
	FILE *file = fopen(setting("FDINFO", NULL, ""), "we");
	fprintf(file, "drm-pdev:\t%s\ndrm-memory-vram:\t%d KiB\ndrm-memory-gtt: \t%d KiB\n", gpu_at(0), 65536 - moved, moved);
	fclose(file);
}

static struct ibv_mr *import(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access, bool direct)
{
	struct window window;
	if ((errno = dmabuf_window(&window, NAME(pd->context), fd, offset, length, iova, access)))
		return NULL;
	move_to_host(NAME(pd->context));
	if (direct != (bool)setting("DATA_DIRECT", NAME(pd->context), NULL))
		window.access = 0;
	return new_region(pd, window, length, iova, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	return import(pd, offset, length, iova, fd, access, false);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	close_window(&((struct region *)mr)->window);
	regions[mr->lkey] = NULL;
	held_regions--;
	return free(mr), 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *data, struct ibv_comp_channel *channel, int vector)
{
	if ((errno = fault("CREATE_CQ", NAME(context))))
		return NULL;
	struct queue *queue = calloc(1, sizeof *queue + entries * sizeof *queue->ring);
	queue->cq.context = context, queue->cq.cqe = entries;
	return &queue->cq;
}

int ibv_destroy_cq(struct ibv_cq *cq) { return free(cq), 0; }

static struct pair *new_pair(struct ibv_context *context, struct ibv_cq *cq, enum ibv_qp_type type, unsigned depth)
{
	const char *nic = NAME(context);
	if ((errno = fault("CREATE_QP", nic) ?: depth > 1 ? fault("CREATE_DEEP_QP", nic) : 0))
		return NULL;
	if (type != (is_efa(context) ? IBV_QPT_DRIVER : IBV_QPT_RC))
		FAIL(EOPNOTSUPP);
	struct pair *pair = pairs[++last_pair] = calloc(1, sizeof *pair);
	pair->ex.qp_base = (struct ibv_qp){.context = context, .send_cq = cq, .qp_num = last_pair, .qp_type = type};
	pair->depth = depth;
	pair->swallows = number("SWALLOW", nic, 0);
	pair->most_copied = depth > 1 ? number("STREAM_COPIES", nic, -1) : -1;
	pair->write_gbps = gbps_once[context->device - devices] ?: atof(setting("GBPS", nic, "0"));
	if (setting("GBPS_TOGETHER", nic, NULL) && has_company())
		pair->write_gbps = atof(setting("GBPS_TOGETHER", nic, "0"));
	pair->read_gbps = atof(setting("READ_GBPS", nic, "0")) ?: pair->write_gbps;
	held_pairs++;
	return pair;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	struct pair *pair = new_pair(pd->context, attributes->send_cq, attributes->qp_type, attributes->cap.max_send_wr);
	if (pair)
		pair->signals_all = attributes->sq_sig_all;
	return (struct ibv_qp *)pair;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	struct pair *pair = (struct pair *)qp;
	if (attributes->qp_state != qp->state + 1)
		return EINVAL;
	if (attributes->qp_state == IBV_QPS_RTR && fault("CONNECT", NAME(qp->context)))
		return fault("CONNECT", NAME(qp->context));
	if (mask & IBV_QP_AV && gid_letter(qp->context, attributes->ah_attr.grh.sgid_index) == 'X')
		return ENODEV;
	qp->state = attributes->qp_state;
	if (mask & IBV_QP_PKEY_INDEX && !(pkey_at(qp->context, attributes->pkey_index) & 0x8000))
		pair->peer_qkey = ~0u; /* a limited member is not heard by another */
	if (mask & IBV_QP_PATH_MTU)
		pair->mtu = attributes->path_mtu, pair->receive_psn = attributes->rq_psn;
	if (mask & IBV_QP_RETRY_CNT) {
		pair->send_psn = attributes->sq_psn;
		note("connect %s mtu %d reads %d retries %d class %d", NAME(qp->context), 128 << pair->mtu,
		     attributes->max_rd_atomic, attributes->retry_cnt, attributes->ah_attr.grh.traffic_class);
		if (attributes->ah_attr.sl)
			note("service level %d", attributes->ah_attr.sl);
	}
	if (mask & IBV_QP_ACCESS_FLAGS)
		pair->access = attributes->qp_access_flags;
	if (mask & IBV_QP_QKEY)
		pair->qkey = attributes->qkey;
	if (mask & IBV_QP_DEST_QPN)
		pair->peer = attributes->dest_qp_num;
	if (mask & IBV_QP_AV)
		pair->addressed = names_own_port(qp->context, &attributes->ah_attr);
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct pair *pair = (struct pair *)qp;
	if (pair->used && pair->depth > 1)
		note("streamed %s, %u left", NAME(qp->context), pair->queued);
	pairs[qp->qp_num] = NULL;
	held_pairs--;
	return free(qp), 0;
}

/* EFA */

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *address)
{
	struct ibv_ah *handle = malloc(sizeof *handle);
	*handle = (struct ibv_ah){.context = pd->context, .handle = names_own_port(pd->context, address)};
	return handle;
}

int ibv_destroy_ah(struct ibv_ah *handle) { return free(handle), 0; }
struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attributes, uint32_t size)
{
	attributes->device_caps = efa_capabilities(context);
	attributes->max_rdma_size = 1 << 30, attributes->max_sq_wr = 512;
	return is_efa(context) ? 0 : EOPNOTSUPP;
}

static void begin_request(struct ibv_qp_ex *qp) { ((struct pair *)qp)->error = 0; }

static void set_operation(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, unsigned needed, uint32_t key, uint64_t address)
{
	struct pair *pair = (struct pair *)qp;
	if (!(pair->operations & needed) || !(qp->wr_flags & IBV_SEND_SIGNALED))
		opcode = IBV_WR_SEND;
	pair->request = (struct ibv_send_wr){
		.wr_id = qp->wr_id, .opcode = opcode, .send_flags = qp->wr_flags, .sg_list = &pair->piece, .wr.rdma = {address, key}};
}

static void set_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	set_operation(qp, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE, key, address);
}

static void set_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	set_operation(qp, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ, key, address);
}

static void set_destination(struct ibv_qp_ex *qp, struct ibv_ah *handle, uint32_t number, uint32_t qkey)
{
	struct pair *pair = (struct pair *)qp;
	pair->addressed = handle->handle, pair->peer = number, pair->peer_qkey = qkey;
}

static void set_piece(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length)
{
	struct pair *pair = (struct pair *)qp;
	struct ibv_send_wr *bad;
	pair->piece = (struct ibv_sge){address, length, key};
	pair->error = pair->error ?: post_send(&qp->qp_base, &pair->request, &bad);
}

static int complete_request(struct ibv_qp_ex *qp) { return ((struct pair *)qp)->error; }

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
				  struct efadv_qp_init_attr *efa, uint32_t size)
{
	unsigned can = efa_capabilities(context);
	uint64_t operations = (can & 1 ? IBV_QP_EX_WITH_RDMA_READ : 0) | (can & 8 ? IBV_QP_EX_WITH_RDMA_WRITE : 0);
	if (attributes->comp_mask != (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
	    attributes->send_ops_flags & ~operations || efa->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD)
		FAIL(EOPNOTSUPP);
	struct pair *pair = new_pair(context, attributes->send_cq, attributes->qp_type, attributes->cap.max_send_wr);
	if (!pair)
		return NULL;
	pair->operations = attributes->send_ops_flags;
	pair->access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	pair->ex.wr_start = begin_request, pair->ex.wr_complete = complete_request;
	pair->ex.wr_rdma_write = set_write, pair->ex.wr_rdma_read = set_read;
	pair->ex.wr_set_ud_addr = set_destination, pair->ex.wr_set_sge = set_piece;
	return &pair->ex.qp_base;
}

/* mlx5 Data Direct, which pyverbs has from version 55. */

struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access,
				    int mlx5_access)
{
	if (iova % 4096)
		FAIL(EOPNOTSUPP);
	return import(pd, offset, length, iova, fd, access, mlx5_access == 1);
}
