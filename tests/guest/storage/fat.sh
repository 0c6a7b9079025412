# What people do with a FAT disk at /data, with more files and bytes than its container has room for.
cd /data
mkdir Folder many
seq 900000 >'folder/A long name.text'
seq 900000 | cmp - 'FOLDER/a LONG name.TEXT'

# Case is kept, and is no part of a name.
echo one >Name
echo two >NAME
[ "$(cat name)" = two ] && [ "$(ls | grep -i name)" = Name ]
mv nAmE Folder/moved
[ ! -e Name ]
echo three >other
mv other folder/MOVED
[ "$(cat Folder/moved)" = three ]
rm FOLDER/Moved
[ ! -e Folder/moved ]
if ln -s a b 2>/dev/null || touch 'a:b' 2>/dev/null || rmdir folder 2>/dev/null; then exit 1; fi

# An open file outlives its name.
seq 5000 >gone
exec 3<gone
rm gone
[ "$(tail -n 1 <&3)" = 5000 ]
exec 3<&-

for folder in $(seq 25); do
	mkdir many/$folder
	for file in $(seq 100); do echo $folder $file >many/$folder/$file; done
done
rm -r many/1 many/2
truncate -s 3 many/10/10

# A full disk fails the write that does not fit.
if dd if=/dev/zero of=large bs=1M count=100 2>/tmp/said; then exit 1; fi
grep -q 'No space left' /tmp/said
rm large

cd /
umount /data
mount -t vfat /dev/vda /data
[ "$(find /data/many -type f | wc -l)" = 2300 ]
[ "$(cat /data/many/25/100 /data/many/10/10)" = "$(printf '25 100\n10 ')" ]
[ "$(stat -fc %t /data)" = 4d44 ]
