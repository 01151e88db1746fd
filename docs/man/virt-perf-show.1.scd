virt-perf-show(1)

# NAME

virt-perf-show - print a capture file

# SYNOPSIS

*virt-perf show* _file_ [*--kallsyms* _vm_]

# EXAMPLES

```
sudo virt-perf show web.capture
sudo virt-perf show web.capture --kallsyms web
```

# DESCRIPTION

*show* prints each VM's boots, kernel, modules, BPF programs and fetched files.

# OPTIONS

*--kallsyms* _vm_
	Print instead the latest kernel symbols of one VM, given by name or pid, in
	the form of /proc/kallsyms.
