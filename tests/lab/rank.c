/* One rank of a stand-in job, for a guest: rank [REGIONS]
 *
 * It writes from host memory through the first RDMA device, five times a second. Like NCCL it registers from a second
 * thread, and it logs a failed write in NCCL's words. Its peer is a queue pair of its own, which a loopback reaches even
 * over a dead link, so that is destroyed when the port goes down.
 */
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SIZE (64 << 10)
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
#define MUST(call) ({ __auto_type result = (call); if (!result) perror(#call), exit(2); result; })

static struct ibv_context *context;

static void connect_to(struct ibv_qp *pair, struct ibv_qp *peer)
{
	struct ibv_qp_attr to = {
		.port_num = 1, .qp_access_flags = ACCESS, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 8}},
		.timeout = 17, .retry_cnt = 5,
	};
	MUST(!ibv_query_gid(context, 1, 1, &to.ah_attr.grh.dgid));
	to.qp_state = IBV_QPS_INIT;
	MUST(!ibv_modify_qp(pair, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	to.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(pair, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	to.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(pair, &to, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void *proxy(void *regions)
{
	struct ibv_pd *domain = MUST(ibv_alloc_pd(context));
	char *buffer = MUST(aligned_alloc(4096, 2 * SIZE));
	struct ibv_mr *region = MUST(ibv_reg_mr(domain, buffer, 2 * SIZE, ACCESS));
	for (long made = 1; made < (long)regions; made++)
		MUST(ibv_reg_mr(domain, buffer, 4096, ACCESS));
	struct ibv_cq *queue = MUST(ibv_create_cq(context, 4, NULL, NULL, 0));
	struct ibv_qp_init_attr shape = {.send_cq = queue, .recv_cq = queue, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
	struct ibv_qp *sender = MUST(ibv_create_qp(domain, &shape));
	struct ibv_qp *peer = MUST(ibv_create_qp(domain, &shape));
	connect_to(sender, peer);
	connect_to(peer, sender);
	puts("connected");

	struct ibv_sge source = {(uintptr_t)buffer, SIZE, region->lkey};
	struct ibv_send_wr *refused, request = {
		.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {(uintptr_t)buffer + SIZE, region->rkey},
	};
	struct ibv_wc completion = {0};
	while (completion.status == IBV_WC_SUCCESS) {
		struct ibv_port_attr port;
		MUST(!ibv_query_port(context, 1, &port));
		if (peer && port.state != IBV_PORT_ACTIVE && !ibv_destroy_qp(peer))
			peer = NULL;
		MUST(!ibv_post_send(sender, &request, &refused));
		do
			usleep(200000);
		while (!ibv_poll_cq(queue, 1, &completion));
	}
	printf("rank:1:2 [0] transport/net_ib.cc:1696 NCCL WARN NET/IB: Got completion from peer %s<40000> with "
	       "status=%d opcode=0 len=0 vendor err %u (Send) hca %s\n",
	       getenv("PEER") ?: "192.0.2.1", completion.status, completion.vendor_err, context->device->name);
	exit(1);
}

int main(int count, char **arguments)
{
	pthread_t thread;
	setbuf(stdout, NULL);
	context = MUST(ibv_open_device(MUST(MUST(ibv_get_device_list(NULL))[0])));
	MUST(!pthread_create(&thread, NULL, proxy, (void *)(count > 1 ? atol(arguments[1]) : 1)));
	return pthread_join(thread, NULL);
}
