/* How much of one guest the model holds at a time. Pruning makes room again, so none of these is a
 * total over a guest's life. docs/security.md lists them. */
#pragma once

#define VP_MAX_CPUS 4096
#define VP_MAX_BOOTS 64
#define VP_MAX_OTHER_BOOTS_MIB 1024 /* the limits on objects are for each boot */
#define VP_MAX_FILES 131072
#define VP_MAX_REGIONS_AT_ONCE 65536
#define VP_MAX_REGIONS 1000000
#define VP_MAX_TASK_OBJECTS 6000000 /* threads, processes, maps and events that wait */
#define VP_MAX_VMM_ENTRIES 4000000  /* in all the lists of a guest's own VMMs */
#define VP_MAX_SYMBOL_MIB 1024
#define VP_MAX_CONTENT_MIB 4096
#define VP_MAX_TIMELINE_MIB 4096 /* in the scratch file, of a model that is pruned */
#define VP_MAX_TEXT_MIB 256	 /* of kernel text, which is fetched once, at the end */
#define VP_MAX_TEXT_RUNS 60000	 /* in one region; each is a section of an ELF file */
#define VP_MAX_KALLSYMS_MIB 256

/* After its exit is reported, a thread still tears down its memory and files. */
#define VP_EXIT_GRACE (10 * VP_SECOND)

#define VP_MAX_COMM 15
#define VP_MAX_ID 64 /* of a boot, a release or an architecture */
#define VP_MAX_PATH 1024
#define VP_MAX_KERNEL_NAME 511 /* as in kallsyms */
