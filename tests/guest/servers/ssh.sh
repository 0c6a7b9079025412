# sshd with Debian's own settings, and a user who has the host's key.
useradd --create-home --shell /bin/sh ada
mkdir /home/ada/.ssh
cp /key.pub /home/ada/.ssh/authorized_keys
chown -R ada /home/ada/.ssh
cmp /etc/ssh/sshd_config /usr/share/openssh/sshd_config
/usr/sbin/sshd -D -e &
until netstat -ltn | grep -q '0.0.0.0:22 '; do sleep 0.5; done
echo ready
cat
