# Commits, merges, packs, clones and verifies a repository.
git config --global user.name root
git config --global user.email root@localhost
git init -qb main origin
cd origin
commit() {
	echo "$2" >"$1"
	git add "$1"
	git commit -qm "$2"
}
commit a one
git checkout -qb side
commit b two
git checkout -q main
commit c three
git merge -q --no-edit side
git gc -q
git clone -q --no-local . ../clone
cd ../clone
git fsck --strict
cat a b c
git rev-list --count HEAD
