# Unpacks the archive on the second disk into containerd's store, and ends the machine.
ctr --namespace k8s.io images import /dev/vdb
killall containerd
wait
mount -o remount,ro /
echo "The images are imported"
reboot -f
