//! For tests that keep the generated parts of the documentation fresh.

use std::{env, fs};

const START: &str = "<!-- The generated part starts here. -->\n";
const END: &str = "<!-- The generated part ends here. -->\n";
const REGENERATE: &str = "MORTISE_REGENERATE";

pub fn read(path: &str) -> String {
    fs::read_to_string(crate::workspace().join(path)).unwrap()
}

/// Checks that the file holds `fresh`, after writing it if that is asked for. `filter` picks out
/// the calling test.
pub fn check_file(path: &str, fresh: &str, filter: &str) {
    if env::var_os(REGENERATE).is_some() {
        fs::write(crate::workspace().join(path), fresh).unwrap();
    }
    let command = format!("{REGENERATE}=1 cargo test -p mortise {filter}");
    assert!(read(path) == fresh, "{path} is stale: run `{command}`");
}

/// Likewise for a page whose generated parts are to be `parts`, in order.
pub fn check_page(path: &str, parts: &[String], filter: &str) {
    let page = read(path);
    let (mut fresh, mut rest) = (String::new(), &*page);
    for part in parts {
        fresh.extend([rest.split_once(START).unwrap().0, START, part, END]);
        rest = rest.split_once(END).unwrap().1;
    }
    check_file(path, &(fresh + rest), filter);
}
