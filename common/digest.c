#include "common/digest.h"

#include <sha2.h>
#include <string.h>

struct vp_digest vp_digest_of(const void *data, size_t len)
{
	struct vp_digest digest;
	SHA2_CTX context;
	SHA256Init(&context);
	SHA256Update(&context, data, len);
	SHA256Final(digest.bytes, &context);
	return digest;
}

bool vp_digest_equal(const struct vp_digest *a, const struct vp_digest *b)
{
	return !memcmp(a->bytes, b->bytes, VP_DIGEST_SIZE);
}
