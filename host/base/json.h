/* Members of json-c objects, by type. A missing member, or one of another type, reads as nothing.
 */
#pragma once

#include "host/base/base.h"

#include <json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* Returns the member if it has that type, or else NULL. It stays the object's. */
json_object *vp_json_member(json_object *object, const char *name, json_type type);
/* Returns the text of a member, or NULL. */
const char *vp_json_text(json_object *object, const char *name);
/* Returns the value of a member, or 0 if it is missing or negative. */
uint64_t vp_json_number(json_object *object, const char *name);
/* Returns whether a member is true. */
bool vp_json_flag(json_object *object, const char *name);
/* Returns the length of an array, or 0 for anything else. */
size_t vp_json_length(json_object *array);

/* Sets a member to a copy of `text`, or to null for NULL. */
void vp_json_set_text(json_object *object, const char *name, const char *text);
/* Sets a member to a number. */
void vp_json_set_number(json_object *object, const char *name, uint64_t number);
/* Sets a member to a number if that is known, and else to null. */
void vp_json_set_number_if(json_object *object, const char *name, bool is_known, uint64_t number);
/* Sets a member to true or false. */
void vp_json_set_flag(json_object *object, const char *name, bool flag);
