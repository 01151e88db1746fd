/* Members of json-c objects, by type. A missing member, or one of another type, reads as nothing.
 */
#pragma once

#include "host/base/base.h"

#include <json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

json_object *vp_json_member(json_object *object, const char *name, json_type type);
const char *vp_json_text(json_object *object, const char *name);
/* Negative numbers read as 0. */
uint64_t vp_json_number(json_object *object, const char *name);
bool vp_json_flag(json_object *object, const char *name);
/* 0 for anything but an array. */
size_t vp_json_length(json_object *array);

/* NULL becomes null. */
void vp_json_set_text(json_object *object, const char *name, const char *text);
void vp_json_set_number(json_object *object, const char *name, uint64_t number);
void vp_json_set_flag(json_object *object, const char *name, bool flag);
