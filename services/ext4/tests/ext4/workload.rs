//! A seeded mix of every operation, checked against a model, `e2fsck` and `debugfs`.

use crate::image::Image;
use crate::rig::{Rig, new_file, noise};
use fastrand::Rng;
use mortise_interfaces::files::{Collision, FileKind};
use mortise_interfaces::volumes::{Allocation, Expect, Inode, Volumes};
use mortise_service::Error;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, PartialEq)]
struct Node {
    kind: FileKind,
    /// A file's contents, or a link's target.
    bytes: Vec<u8>,
    names: BTreeMap<String, u32>,
    xattrs: BTreeMap<String, Vec<u8>>,
}

/// What a volume should hold, by the number of the inode.
#[derive(Clone, PartialEq)]
pub struct Model(BTreeMap<u32, Node>);

impl Model {
    /// What a volume does hold.
    pub fn read(rig: &Rig) -> Self {
        let (mut nodes, mut queue) = (BTreeMap::new(), vec![rig.attributes(rig.root)]);
        while let Some(file) = queue.pop() {
            let mut node = Node::new(file.kind, Vec::new());
            match file.kind {
                FileKind::Regular => {
                    node.bytes = rig.read(file.inode, 0, file.bytes as usize).unwrap()
                }
                FileKind::Symlink => node.bytes = rig.link_target(file.inode).unwrap(),
                _ => {
                    for name in rig.names(file.inode).unwrap() {
                        let child = rig.look_up(file.inode, &name).unwrap();
                        node.names.insert(name, child.inode.number);
                        queue.push(child);
                    }
                }
            }
            for name in rig.xattr_names(file.inode).unwrap() {
                node.xattrs.insert(name.clone(), rig.xattr(file.inode, &name).unwrap());
            }
            nodes.insert(file.inode.number, node);
        }
        Self(nodes)
    }

    /// The contents of each regular file.
    pub fn files(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let files = self.0.iter().filter(|(_, node)| node.kind == FileKind::Regular);
        files.map(|(&number, node)| (number, &node.bytes[..]))
    }

    /// The same tree, with the bytes in its regular files left out.
    pub fn without_data(&self) -> Self {
        let blank = |node: &Node| match node.kind {
            FileKind::Regular => Node {
                names: node.names.clone(),
                xattrs: node.xattrs.clone(),
                ..Node::new(node.kind, Vec::new())
            },
            _ => node.clone(),
        };
        Self(self.0.iter().map(|(&number, node)| (number, blank(node))).collect())
    }

    fn node(&mut self, number: u32) -> &mut Node {
        self.0.get_mut(&number).unwrap()
    }

    fn contains(&self, ancestor: u32, number: u32) -> bool {
        ancestor == number
            || self.0[&ancestor].names.values().any(|&child| self.contains(child, number))
    }

    fn assert_copied_to(&self, number: u32, path: &Path) {
        let node = &self.0[&number];
        match node.kind {
            FileKind::Regular => assert!(std::fs::read(path).unwrap() == node.bytes, "{path:?}"),
            FileKind::Symlink => {
                assert_eq!(path.read_link().unwrap().as_os_str().as_bytes(), node.bytes)
            }
            _ => node
                .names
                .iter()
                .for_each(|(name, &child)| self.assert_copied_to(child, &path.join(name))),
        }
    }
}

impl Node {
    fn new(kind: FileKind, bytes: Vec<u8>) -> Self {
        Self { kind, bytes, names: BTreeMap::new(), xattrs: BTreeMap::new() }
    }
}

pub struct Workload {
    pub rig: Rig,
    pub model: Model,
    /// The file whose bytes the last step changed, or that it made or freed.
    pub touched: Option<u32>,
    rng: Rng,
}

impl Workload {
    pub fn new(rig: Rig, seed: u64) -> Self {
        Self { model: Model::read(&rig), rig, touched: None, rng: Rng::with_seed(seed) }
    }

    fn inode(&self, number: u32) -> Inode {
        Inode { number, ..self.rig.root }
    }

    /// Early files are chosen most, so that some grow large and ragged.
    fn pick(&mut self, kind: FileKind) -> Option<u32> {
        let all: Vec<_> = self.model.0.iter().filter(|(_, node)| node.kind == kind).collect();
        let limit = self.rng.usize(..=all.len());
        Some(*all.get(self.rng.usize(..limit.max(1)))?.0)
    }

    fn new_name(&mut self) -> Option<(u32, String)> {
        let padding = ["é", "x"][self.rng.usize(..2)].repeat(self.rng.usize(..60));
        Some((self.pick(FileKind::Directory)?, format!("{:x}{padding}", self.rng.u64(..))))
    }

    fn old_name(&mut self) -> Option<(u32, String, u32)> {
        let directory = self.pick(FileKind::Directory)?;
        let (name, &number) = self.rng.choice(&self.model.0[&directory].names)?;
        Some((directory, name.clone(), number))
    }

    /// Does one operation, or none if it draws one that has nothing to work on.
    pub fn step(&mut self) {
        self.touched = None;
        match self.rng.u32(..100) {
            0..18 => self.create(FileKind::Regular),
            18..20 => self.create(FileKind::Directory),
            20..23 => self.create(FileKind::Symlink),
            23..26 => self.link(),
            26..35 => self.remove(),
            35..45 => self.rename(),
            45..52 => self.change_xattr(),
            _ => self.change_data(),
        };
    }

    fn create(&mut self, kind: FileKind) -> Option<()> {
        let ((directory, name), rig) = (self.new_name()?, self.rig);
        let target = vec![b't'; if kind == FileKind::Symlink { self.rng.usize(55..65) } else { 0 }];
        let made = rig.ext4.create(
            &rig.cx,
            self.inode(directory),
            name.as_bytes(),
            new_file(kind),
            &target,
        );
        let number = made.unwrap().inode.number;
        assert!(self.model.0.insert(number, Node::new(kind, target)).is_none());
        self.model.node(directory).names.insert(name, number);
        self.touched = Some(number);
        Some(())
    }

    fn link(&mut self) -> Option<()> {
        let ((directory, name), file, rig) =
            (self.new_name()?, self.pick(FileKind::Regular)?, self.rig);
        rig.ext4.link(&rig.cx, self.inode(directory), name.as_bytes(), self.inode(file)).unwrap();
        self.model.node(directory).names.insert(name, file);
        Some(())
    }

    fn drop_if_nameless(&mut self, number: u32) {
        if !self.model.contains(self.rig.root.number, number) {
            self.model.0.remove(&number);
            self.touched = Some(number);
        }
    }

    fn remove(&mut self) -> Option<()> {
        let (directory, name, number) = self.old_name()?;
        let result = self.rig.delete(self.inode(directory), &name);
        if self.model.0[&number].names.is_empty() {
            result.unwrap();
            self.model.node(directory).names.remove(&name);
            self.drop_if_nameless(number);
        } else {
            assert_eq!(result, Err(Error::NOTEMPTY));
        }
        Some(())
    }

    fn rename(&mut self) -> Option<()> {
        let ((from, name, moved), rig) = (self.old_name()?, self.rig);
        let (to, new_name, other) = match self.rng.bool() {
            true => self.old_name().map(|(to, name, other)| (to, name, Some(other)))?,
            false => self.new_name().map(|(to, name)| (to, name, None))?,
        };
        let swapped = other.filter(|_| self.rng.bool());
        if self.model.contains(moved, to)
            || swapped.is_some_and(|other| self.model.contains(other, from))
        {
            return None;
        }
        let collision = swapped.map_or(Collision::Replace, |_| Collision::Exchange);
        let is_directory = |number| self.model.0[&number].kind == FileKind::Directory;
        let expected = match other.filter(|&other| swapped.is_none() && other != moved) {
            Some(other) if is_directory(other) && !is_directory(moved) => Err(Error::ISDIR),
            Some(other) if is_directory(moved) && !is_directory(other) => Err(Error::NOTDIR),
            Some(other) if !self.model.0[&other].names.is_empty() => Err(Error::NOTEMPTY),
            _ => Ok(()),
        };
        let (source, target) = (self.inode(from), self.inode(to));
        let result = rig.ext4.rename(
            &rig.cx,
            source,
            name.as_bytes(),
            target,
            new_name.as_bytes(),
            collision,
        );
        assert_eq!(result, expected);
        if result.is_ok() && other != Some(moved) {
            self.model.node(from).names.remove(&name);
            self.model.node(from).names.extend(swapped.map(|other| (name, other)));
            self.model.node(to).names.insert(new_name, moved);
            rig.ext4.forget(&rig.cx, self.inode(other?)).unwrap();
            self.drop_if_nameless(other?);
        }
        Some(())
    }

    fn change_xattr(&mut self) -> Option<()> {
        let kind = [FileKind::Regular, FileKind::Directory, FileKind::Symlink][self.rng.usize(..3)];
        let (number, rig) = (self.pick(kind)?, self.rig);
        let (file, name) =
            (self.inode(number), format!("user.{}", "n".repeat(self.rng.usize(1..6))));
        let xattrs = &mut self.model.node(number).xattrs;
        if self.rng.u32(..3) == 0 {
            let expected = xattrs.remove(&name).map(drop).ok_or(Error::NODATA);
            assert_eq!(rig.ext4.remove_xattr(&rig.cx, file, name.as_bytes()), expected);
        } else {
            let value = noise(self.rng.u64(..), self.rng.usize(..120));
            rig.ext4
                .set_xattr(&rig.cx, file, name.as_bytes(), value[..].into(), Expect::Any)
                .unwrap();
            xattrs.insert(name, value);
        }
        Some(())
    }

    fn change_data(&mut self) -> Option<()> {
        let (number, rig) = (self.pick(FileKind::Regular)?, self.rig);
        let unit = [1, 1024, 4096][self.rng.usize(..3)];
        let start = self.rng.usize(..400_000) / unit * unit;
        let end = start + self.rng.usize(1..20_000).next_multiple_of(unit);
        let (file, offset, length) = (self.inode(number), start as u64, (end - start) as u64);
        let allocate = |how| rig.ext4.allocate(&rig.cx, file, offset, length, how);
        let bytes = &mut self.model.node(number).bytes;
        let size = bytes.len();
        match self.rng.u32(..20) {
            0..2 => {
                rig.ext4.resize(&rig.cx, file, offset).unwrap();
                bytes.resize(start, 0);
            }
            2..5 => {
                allocate(Allocation::PunchHole).unwrap();
                bytes[start.min(size)..end.min(size)].fill(0);
            }
            5 => assert!(matches!(allocate(Allocation::KeepSize), Ok(()) | Err(Error::OPNOTSUPP))),
            6..8 => match allocate(Allocation::Extend) {
                Err(Error::OPNOTSUPP) => {}
                result => result.map(|()| bytes.resize(size.max(end), 0)).unwrap(),
            },
            choice => {
                if choice % 2 == 0 {
                    rig.ext4.reserve(&rig.cx, file, offset, length).unwrap();
                }
                bytes.resize(size.max(end), 0);
                self.rng.fill(&mut bytes[start..end]);
                rig.write(file, offset, &bytes[start..end]).unwrap();
            }
        }
        self.touched = Some(number);
        Some(())
    }
}

fn mixed_workload(options: &str) {
    let mut work = Workload::new(Rig::format(40, options), 1);
    (0..1500).for_each(|_| work.step());
    assert!(Model::read(&work.rig) == work.model);
    assert_eq!(work.rig.machine.log(), "");
    let image = work.rig.unmount();
    image.assert_consistent();

    let copy = tempfile::tempdir().unwrap();
    image.inspect(&format!("rdump / \"{}\"", copy.path().display()));
    work.model.assert_copied_to(work.rig.root.number, copy.path());

    // What e2fsck has rebuilt reads the same, and deleting it all gives back every block and inode.
    let rig = Rig::mount(image.after_e2fsck(&["-fyD"]).0);
    assert!(Model::read(&rig) == work.model);
    empty(&rig, rig.root);
    let usage = rig.ext4.usage(&rig.cx, rig.root.volume).unwrap();
    assert!(usage.inodes - usage.free_inodes <= 12);
    Image::assert_consistent(&rig.unmount());
}

fn empty(rig: &Rig, directory: Inode) {
    for name in rig.names(directory).unwrap() {
        let file = rig.look_up(directory, &name).unwrap();
        if file.kind == FileKind::Directory {
            empty(rig, file.inode);
        }
        rig.delete(directory, &name).unwrap();
    }
}

macro_rules! layouts {
    ($($name:ident: $options:literal,)*) => {
        mod leaves_a_sound_volume_with_the_same_bytes_on {
            $(#[test] fn $name() { super::mixed_workload($options) })*
        }
    };
}

layouts! {
    ext4_with_4_kib_blocks: "-t ext4 -b 4096",
    ext4_with_1_kib_blocks: "-t ext4 -b 1024",
    ext4_with_a_checksum_seed: "-t ext4 -b 2048 -O metadata_csum_seed,sparse_super2,orphan_file",
    ext4_with_meta_groups: "-t ext4 -b 1024 -g 512 -N 640 -O meta_bg,^resize_inode,^flex_bg",
    ext4_as_android_makes_it: "-t ext4 -b 4096 -g 2048 -O ^metadata_csum,^64bit,^flex_bg,^has_journal,uninit_bg",
    ext3: "-t ext3 -b 1024",
    ext2_with_small_inodes: "-t ext2 -b 2048 -I 128 -O ^filetype,^dir_index,^sparse_super,^resize_inode",
}
