#include "host/model/id.h"

uint64_t vp_new_id(void)
{
	static _Atomic uint64_t last;
	return ++last;
}
