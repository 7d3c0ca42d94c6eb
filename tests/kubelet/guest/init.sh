#!/bin/busybox sh
# The initramfs. It lays this boot's files over the disk, so that changing them rebuilds nothing.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /disk
mount -t devtmpfs none /dev
for module in /modules/*; do insmod "$module"; done
until [ -e /dev/vda ]; do sleep 0.1; done
mount -t ext4 -o noatime,nobarrier /dev/vda /disk
cp -R /files/. /disk
mount --move /dev /disk/dev
exec switch_root /disk /bin/busybox sh -ec '. /guest/runtime.sh; . /guest/main.sh'
