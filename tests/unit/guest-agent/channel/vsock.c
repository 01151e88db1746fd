#include "guest-agent/channel/vsock.h"

#include "tests/unit/unit.h"

enum {
	LOOPBACK = 1,
	HOST = 2,
	A_GUEST = 7
};

static void only_the_hosts_root_is_served_through_the_hosts_kernel(void **state)
{
	assert_true(vp_vsock_admits(VP_VSOCK_KERNEL, HOST, 1023));
	assert_false(vp_vsock_admits(VP_VSOCK_KERNEL, HOST, 1024));
	assert_false(vp_vsock_admits(VP_VSOCK_KERNEL, HOST, 1U << 30));
}

static void a_vmm_with_a_unix_socket_may_choose_any_port(void **state)
{
	assert_true(vp_vsock_admits(VP_VSOCK_HYBRID, HOST, 1U << 30));
}

static void nobody_in_a_guest_is_served(void **state)
{
	for (enum vp_vsock_kind kind = VP_VSOCK_KERNEL; kind <= VP_VSOCK_HYBRID; kind++) {
		assert_false(vp_vsock_admits(kind, LOOPBACK, 1000));
		assert_false(vp_vsock_admits(kind, A_GUEST, 1000));
	}
}

RUN_TESTS(cmocka_unit_test(only_the_hosts_root_is_served_through_the_hosts_kernel),
	  cmocka_unit_test(a_vmm_with_a_unix_socket_may_choose_any_port),
	  cmocka_unit_test(nobody_in_a_guest_is_served))
