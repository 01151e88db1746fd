/* knock CID PORT HEX: sends those bytes on vsock, and says whether anything came back.
 * Root comes from a privileged port. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
/* This needs the above. */
#include <linux/vm_sockets.h>

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	unsigned char bytes[256];
	size_t len = 0;
	while (len < sizeof(bytes) && sscanf(argv[3] + 2 * len, "%2hhx", &bytes[len]) == 1)
		len++;
	struct sockaddr_vm own = { .svm_family = AF_VSOCK,
				   .svm_cid = VMADDR_CID_ANY,
				   .svm_port = 500 };
	const struct sockaddr_vm agent = { .svm_family = AF_VSOCK,
					   .svm_cid = (unsigned)strtoul(argv[1], NULL, 10),
					   .svm_port = (unsigned)strtoul(argv[2], NULL, 10) };
	const struct timeval patience = { .tv_sec = 100 };
	int fd = socket(AF_VSOCK, SOCK_STREAM, 0);
	setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &patience, sizeof(patience));
	/* A port stays bound for a while after its connection. */
	while (bind(fd, (struct sockaddr *)&own, sizeof(own)) < 0 && own.svm_port > 490)
		own.svm_port--;
	if (connect(fd, (const struct sockaddr *)&agent, sizeof(agent)) < 0)
		return perror("connect"), 1;
	send(fd, bytes, len, MSG_NOSIGNAL);
	return puts(recv(fd, bytes, 1, 0) == 1 ? "served" : "refused") < 0;
}
