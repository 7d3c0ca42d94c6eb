# Joins the cluster. Pods share a bridge with eth0, so they reach the host's servers with no NAT.
hostname "$NODE"
echo "127.0.0.1 localhost $NODE" > /etc/hosts
echo 0123456789abcdef0123456789abcdef > /etc/machine-id
ip link add cni0 type bridge
ip link set cni0 address "$(cat /sys/class/net/eth0/address)"
ip link set eth0 master cni0
ip link set eth0 up
ip link set cni0 up
ip address add "$ADDRESS/24" dev cni0
ip route add default via 10.0.2.2

for number in $(seq "$VOLUME_COUNT"); do mkdir -p -m 777 "$VOLUMES/$number"; done

coredns -quiet -conf /guest/Corefile &
# With an external cloud provider the kubelet leaves the node's address for the host to set.
kubelet --config /guest/kubelet.json --kubeconfig /guest/kubeconfig --cloud-provider external &
# As the first process, this shell must also reap the shims.
wait $!
