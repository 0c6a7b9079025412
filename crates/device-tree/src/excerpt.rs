//! Writing a tree that has some of another's nodes.

use crate::{CELL_BYTES, HEADER_BYTES, MAGIC, Node, Token, Tree};

const END_NODE: u32 = 2;
const END: u32 = 9;
const VERSIONS: [u32; 2] = [17, 16];
/// An empty list of reserved memory.
const NO_RESERVATIONS: [u8; 16] = [0; 16];

impl<'a> Tree<'a> {
    /// Passes to `write`, piece by piece, a tree of the nodes that are kept. `is_kept` must hold
    /// for the ancestors of each node that it holds for.
    pub fn excerpt<E>(
        self,
        is_kept: impl Fn(Node<'a>) -> bool,
        mut write: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut structure = 0;
        self.structure_of(&is_kept, |bytes| {
            structure += bytes.len() as u32;
            Ok(())
        })?;
        let (start, strings) =
            ((HEADER_BYTES + NO_RESERVATIONS.len()) as u32, self.strings.len() as u32);
        let (end, [version, oldest]) = (start + structure, VERSIONS);
        [
            MAGIC,
            end + strings,
            start,
            end,
            HEADER_BYTES as u32,
            version,
            oldest,
            0,
            strings,
            structure,
        ]
        .iter()
        .try_for_each(|field| write(&field.to_be_bytes()))?;
        write(&NO_RESERVATIONS)?;
        self.structure_of(&is_kept, &mut write)?;
        write(self.strings)
    }

    fn structure_of<E>(
        self,
        is_kept: impl Fn(Node<'a>) -> bool,
        mut write: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut open = 0;
        for node in self.nodes().filter(|&node| is_kept(node)) {
            let depth = core::iter::successors(node.parent(), |node| node.parent()).count();
            (depth..open).try_for_each(|_| write(&END_NODE.to_be_bytes()))?;
            open = depth + 1;
            let mut rest = self.tokens(node.offset()).skip(1);
            let next = rest.find(|(_, token)| !matches!(token, Token::Property { .. }));
            let end = next.map_or(self.structure.len() / CELL_BYTES * CELL_BYTES, |(at, _)| at);
            write(self.structure.get(node.offset()..end).unwrap_or_default())?;
        }
        (0..open).try_for_each(|_| write(&END_NODE.to_be_bytes()))?;
        write(&END.to_be_bytes())
    }
}
