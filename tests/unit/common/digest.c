#include "common/digest.h"

#include "tests/unit/unit.h"

static void the_digest_is_sha256(void **state)
{
	struct vp_digest ours = vp_digest_of("table", 5), glibs, other = vp_digest_of("tablE", 5);
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
	g_checksum_update(sum, (const guchar *)"table", 5);
	g_checksum_get_digest(sum, glibs.bytes, &(gsize){ sizeof(glibs.bytes) });
	assert_true(vp_digest_equal(&ours, &glibs));
	assert_false(vp_digest_equal(&ours, &other));
}

RUN_TESTS(cmocka_unit_test(the_digest_is_sha256))
