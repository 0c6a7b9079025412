use super::*;
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};
use tempfile::TempDir;

/// A folder with `tree/{a:b, link, private/}`.
fn host() -> TempDir {
    let host = TempDir::new().unwrap();
    let tree = host.path().join("tree");
    fs::create_dir_all(tree.join("private")).unwrap();
    fs::set_permissions(tree.join("private"), Permissions::from_mode(0o700)).unwrap();
    fs::write(tree.join("a:b"), "text").unwrap();
    fs::set_permissions(tree.join("a:b"), Permissions::from_mode(0o4751)).unwrap();
    symlink("a:b", tree.join("link")).unwrap();
    host
}

fn copy(host: &TempDir, copies: &[&str]) -> Result<Root> {
    let parse = |copy| HostCopy::parse(format!("{}/{copy}", host.path().display()).into());
    let mut root = Root::default();
    root.copy_in(&copies.iter().map(parse).collect::<Result<Vec<_>>>()?, 1)?;
    Ok(root)
}

fn node<'a>(root: &'a Root, path: &str) -> (u16, &'a Content) {
    let node = &root.nodes[Path::new(path)];
    (node.mode, &node.content)
}

#[test]
fn a_directory_is_copied_with_its_modes_and_links() {
    let root = copy(&host(), &["tree:/srv//./x/"]).unwrap();
    assert_eq!(node(&root, "srv"), (0o755, &Content::Directory));
    assert_eq!(node(&root, "srv/x/private"), (0o700, &Content::Directory));
    assert_eq!(node(&root, "srv/x/a:b"), (0o4751, &Content::File("text".into())));
    assert_eq!(node(&root, "srv/x/link").1, &Content::Symlink("a:b".into()));
}

#[test]
fn a_file_goes_into_a_directory_and_a_named_link_is_followed() {
    let root = copy(&host(), &["tree/a:b:/new/", "tree/link:/new"]).unwrap();
    for path in ["new/a:b", "new/link"] {
        assert_eq!(node(&root, path).1, &Content::File("text".into()));
    }
    assert!(root.has_files_in("new") && !root.has_files_in("tmp"));
}

#[test]
fn the_archive_lists_a_directory_before_its_contents() {
    let root = copy(&host(), &["tree/link:/a.b", "tree/link:/a/b/c", "tree/link:/a-b"]).unwrap();
    let paths: Vec<_> = root.entries().map(|entry| entry.path.escape_ascii().to_string()).collect();
    assert_eq!(paths, ["a", "a/b", "a/b/c", "a-b", "a.b"]);
}

#[test]
fn a_copy_that_cannot_work_is_refused_with_its_reason() {
    let host = host();
    File::create(host.path().join("huge")).unwrap().set_len(1 << 40).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(host.path().join("socket")).unwrap();
    let deep = format!("tree:{}", "/x".repeat(MAX_DEPTH + 1));
    let long = format!("tree:/{}", "x".repeat(MAX_NAME_BYTES + 1));
    for (copies, reason) in [
        (&["tree"][..], "HOST:GUEST"),
        (&["tree:relative"], "absolute"),
        (&["tree:/a/../b"], "`..`"),
        (&["absent:/x"], "No such file"),
        (&["socket:/x"], "not a file"),
        (&["huge:/x"], "--mem"),
        (&["tree:/proc"], "mount on /proc"),
        (&["tree/link:/init"], "its own /init"),
        (&["tree/link:/x", "tree/link:/x/y"], "/x is not a directory"),
        (&["tree:/x/link", "tree:/x"], "/x/link is a directory"),
        (&[&deep], "levels deep"),
        (&[&long], "too long"),
    ] {
        let error = format!("{:#}", copy(&host, copies).unwrap_err());
        assert!(error.contains(reason), "{copies:?}: {error}");
    }
}
