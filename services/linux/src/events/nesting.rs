//! Which `epoll` files watch which. Polling one takes the locks of those that it watches, on the
//! stack, so there must be no loop and no long chain. This lock is taken before any of theirs.

use mortise_fallible::Vec;
use mortise_service::{Context, Error, Mutex, MutexGuard, Result, Token};

/// The most files in a chain, as on Linux.
const MAX_CHAIN: usize = 5;
/// The most ways up from a new link, times the ways down. Polling follows every one.
const MAX_PATHS: usize = 1000;

/// The file `outer` watches `inner`. Each is known by its token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Link {
    pub outer: Token,
    pub inner: Token,
}

/// Every link in the system.
#[derive(Default)]
pub struct Nesting(Mutex<Links>);

#[derive(Default)]
pub struct Links(Vec<Link>);

/// What lies in one direction from a file, which is itself included.
struct Reach {
    chain: usize,
    paths: usize,
}

impl Nesting {
    pub fn lock<'a>(&'a self, cx: &'a Context) -> MutexGuard<'a, Links> {
        self.0.lock(cx)
    }
}

impl Links {
    /// Adds `link`. It fails with `LOOP` for a loop or too long a chain, and with `INVAL` for too
    /// many paths.
    pub fn add(&mut self, link: Link) -> Result<()> {
        let down = self.reach(link.inner, link.outer, &|link| (link.outer, link.inner))?;
        let up = self.reach(link.outer, link.inner, &|link| (link.inner, link.outer))?;
        if up.chain + down.chain > MAX_CHAIN {
            Err(Error::LOOP)
        } else if up.paths * down.paths > MAX_PATHS {
            Err(Error::INVAL)
        } else {
            Ok(self.0.push(link)?)
        }
    }

    /// Removes `link` once. It is there for each descriptor under which the file was added.
    pub fn remove(&mut self, link: Link) {
        if let Some(index) = self.0.iter().position(|&known| known == link) {
            self.0.swap_remove(index);
        }
    }

    /// Removes the links to and from a file that has been closed.
    pub fn forget(&mut self, file: Token) {
        self.0.retain(|link| link.outer != file && link.inner != file);
    }

    /// Walks from `start`, along links that `orient` turns into steps, and must not meet `shunned`.
    fn reach(
        &self,
        start: Token,
        shunned: Token,
        orient: &impl Fn(&Link) -> (Token, Token),
    ) -> Result<Reach> {
        if start == shunned {
            return Err(Error::LOOP);
        }
        let mut reach = Reach { chain: 1, paths: 1 };
        for (_, next) in self.0.iter().map(orient).filter(|&(from, _)| from == start) {
            let further = self.reach(next, shunned, orient)?;
            reach.chain = reach.chain.max(further.chain + 1);
            reach.paths += further.paths;
            if reach.paths > MAX_PATHS {
                return Err(Error::INVAL);
            }
        }
        Ok(reach)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn link(outer: u32, inner: u32) -> Link {
        Link { outer: Token::new(0, 1, outer), inner: Token::new(0, 1, inner) }
    }

    /// Whether a chain of `files` starts at `start`. A loop holds chains of every length.
    fn has_chain(links: &[Link], start: Token, files: usize) -> bool {
        let mut next = links.iter().filter(|link| link.outer == start);
        files == 1 || next.any(|link| has_chain(links, link.inner, files - 1))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_link_is_refused_just_if_it_makes_a_loop_or_a_long_chain(
            pairs in prop::collection::vec((0..9u32, 0..9u32), 1..20),
        ) {
            let mut links = Links::default();
            for (outer, inner) in pairs {
                let mut all = Vec::from_slice(&links.0).unwrap();
                all.push(link(outer, inner)).unwrap();
                let bad = all.iter().any(|first| has_chain(&all, first.outer, MAX_CHAIN + 1));
                let expected = if bad { Err(Error::LOOP) } else { Ok(()) };
                prop_assert_eq!(links.add(link(outer, inner)), expected);
            }
        }
    }

    #[test]
    fn paths_that_multiply_are_refused() {
        let mut links = Links::default();
        (0..40).for_each(|_| links.add(link(0, 1)).unwrap());
        (0..40).for_each(|_| links.add(link(2, 3)).unwrap());
        assert_eq!(links.add(link(1, 2)), Err(Error::INVAL));
        links.forget(Token::new(0, 1, 3));
        assert_eq!(links.add(link(1, 2)), Ok(()));
    }
}
