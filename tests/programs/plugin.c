/* A shared library. Its variants differ only in the name of the function that does the work. */
#ifndef WORK
#define WORK plugin_work
#endif

void plugin_run(void);

__attribute__((noinline)) static void WORK(void)
{
	for (volatile int i = 0; i < 300000; i++)
		continue;
}

void plugin_run(void)
{
	WORK();
}
