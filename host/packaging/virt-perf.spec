# The agent that the host deploys runs in any guest only if it is static, which takes static
# libelf, libdw, libbz2, libseccomp, libzstd, liblzma, libmd and zlib.
# Where they are to be had: rpmbuild --with static
%bcond_with static
# For a guest that cannot build the host's tool, such as RHEL 8: rpmbuild --without host --with static
%bcond_without host
# See docs/licences.md.
%global static_licences LGPL-2.1-or-later AND LGPL-2.1-only AND LGPL-3.0-or-later AND BSD-3-Clause AND 0BSD AND bzip2-1.0.6 AND Zlib

Name:           virt-perf
Version:        0.2.0
Release:        1%{?dist}
Summary:        Makes perf name the code that runs inside KVM guests
# The second is libiberty's.
License:        MIT AND LGPL-2.0-or-later%{?with_static: AND %{static_licences}}
Source0:        %{name}-%{version}.tar.xz

BuildRequires:  gcc meson scdoc
BuildRequires:  pkgconfig(libdw) pkgconfig(libelf) pkgconfig(liblzma) pkgconfig(libmd)
BuildRequires:  pkgconfig(libseccomp) pkgconfig(libzstd) pkgconfig(zlib)
%if %{with host}
BuildRequires:  binutils-devel pkgconfig(glib-2.0) pkgconfig(json-c) pkgconfig(libtraceevent)
BuildRequires:  pkgconfig(libnl-3.0) pkgconfig(libvirt) pkgconfig(libxml-2.0) pkgconfig(ncursesw)
%endif
Recommends:     perf

%description
Records a KVM host, and adds its guests' symbols to the profile.

%package agent
Summary:        Guest agent of virt-perf
License:        MIT%{?with_static: AND %{static_licences}}

%description agent
Serves a guest's symbols and tasks to virt-perf on the host. udev starts it
when its virtio-serial port appears.

%prep
%setup -q

%build
meson setup build --prefix=%{_prefix} --libexecdir=%{_libexecdir} -Dtests=false \
    -Dhost=%{?with_host:true}%{!?with_host:false} -Dstatic_agent=%{?with_static:true}%{!?with_static:false}
meson compile -C build

%install
meson install -C build --destdir %{buildroot}

%if %{with host}
%files
%license LICENSE docs/licences.md
%{_bindir}/virt-perf
%{_libexecdir}/virt-perf/
%{_prefix}/lib/systemd/system/virt-perf-monitor.service
%{_datadir}/virt-perf/
%{_datadir}/bash-completion/completions/virt-perf
%{_mandir}/man1/virt-perf*.1*
%{_mandir}/man7/virt-perf-counters.7*
%endif

%files agent
%license LICENSE docs/licences.md
%{_bindir}/virt-perf-agent
%{_prefix}/lib/systemd/system/virt-perf-agent.service
%{_prefix}/lib/udev/rules.d/60-virt-perf-agent.rules
%{_mandir}/man8/virt-perf-agent.8*
