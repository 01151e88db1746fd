#include "host/base/json.h"

json_object *vp_json_member(json_object *object, const char *name, json_type type)
{
	json_object *member = json_object_object_get(object, name);
	return json_object_is_type(member, type) ? member : NULL;
}

const char *vp_json_text(json_object *object, const char *name)
{
	return json_object_get_string(vp_json_member(object, name, json_type_string));
}

uint64_t vp_json_number(json_object *object, const char *name)
{
	return json_object_get_uint64(vp_json_member(object, name, json_type_int));
}

bool vp_json_flag(json_object *object, const char *name)
{
	return json_object_get_boolean(vp_json_member(object, name, json_type_boolean));
}

size_t vp_json_length(json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

void vp_json_set_text(json_object *object, const char *name, const char *text)
{
	json_object_object_add(object, name, text ? json_object_new_string(text) : NULL);
}

void vp_json_set_number(json_object *object, const char *name, uint64_t number)
{
	json_object_object_add(object, name, json_object_new_uint64(number));
}

void vp_json_set_number_if(json_object *object, const char *name, bool is_known, uint64_t number)
{
	json_object_object_add(object, name, is_known ? json_object_new_uint64(number) : NULL);
}

void vp_json_set_flag(json_object *object, const char *name, bool flag)
{
	json_object_object_add(object, name, json_object_new_boolean(flag));
}
