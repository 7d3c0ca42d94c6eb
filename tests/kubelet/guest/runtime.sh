# What every boot needs: the kernel's file systems, and containerd.
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/applets
mkdir -p /proc /sys /run /tmp /applets /dev/pts /dev/shm /var/log
mount -t proc none /proc
/bin/busybox --install -s /applets
mount -t sysfs none /sys
mount -t cgroup2 none /sys/fs/cgroup
mount -t devpts none /dev/pts
mount -t tmpfs none /dev/shm
mount -t tmpfs none /run
mount --make-rshared /
ip link set lo up

containerd --config /guest/containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
