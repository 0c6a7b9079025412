//! The stack that a program starts with. From the stack pointer up it holds the number of
//! arguments, their pointers, the environment's, the auxiliary vector, and what those point to.

use super::arguments::Arguments;
use crate::arch::MACHINE;
use core::ops::Range;
use linux_raw_sys::auxvec;
use mortise_fallible::Vec;
use mortise_service::{PAGE_BYTES, Result};

const WORD_BYTES: usize = size_of::<u64>();
const ALIGNMENT_BYTES: usize = 16;

/// A program's first stack.
pub struct Stack {
    pub bytes: Vec<u8>,
    /// The address of the first of them.
    pub pointer: u64,
    /// The addresses of the arguments' strings, which the environment's follow.
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    /// Which of the bytes are the auxiliary vector.
    pub auxiliary: Range<usize>,
}

/// A bound on the size of what [`build`] makes.
pub fn most_bytes(arguments: &Arguments, path: &[u8]) -> u64 {
    let strings = arguments.words.stack_bytes() + arguments.environment.stack_bytes();
    (strings + path.len() + PAGE_BYTES) as u64
}

/// The stack that goes below `top`, which is aligned. `facts` begin the auxiliary vector.
pub fn build(
    top: u64,
    arguments: &Arguments,
    path: &[u8],
    random: &[u8; 16],
    facts: &[(u32, u64)],
) -> Result<Stack> {
    let lists = [&arguments.words, &arguments.environment];
    let [words, environment] = lists.map(|list| &list.bytes[..]);
    // The last piece ends the path, and leaves a null word at the very top.
    let pieces: [&[u8]; 7] =
        [random, MACHINE.as_bytes(), &[0], words, environment, path, &[0; 1 + WORD_BYTES]];
    let bytes_from = |piece: usize| pieces[piece..].iter().map(|piece| piece.len()).sum::<usize>();
    let address_of = |piece| top - bytes_from(piece) as u64;
    let pointers = [
        (auxvec::AT_RANDOM, address_of(0)),
        (auxvec::AT_PLATFORM, address_of(1)),
        (auxvec::AT_EXECFN, address_of(5)),
        (auxvec::AT_NULL, 0),
    ];

    let listed: usize = lists.iter().map(|list| list.count + 1).sum();
    let table_bytes = (1 + listed + 2 * (facts.len() + pointers.len())) * WORD_BYTES;
    let total = (table_bytes + bytes_from(0)).next_multiple_of(ALIGNMENT_BYTES);
    let mut stack = Vec::new();
    stack.reserve(total)?;
    let mut push = |word: u64| stack.extend_from_slice(&word.to_ne_bytes());

    push(arguments.words.count as u64)?;
    let mut address = address_of(3);
    for list in lists {
        for string in list.iter() {
            push(address)?;
            address += string.len() as u64;
        }
        push(0)?;
    }
    for &(key, value) in facts.iter().chain(&pointers) {
        push(key.into())?;
        push(value)?;
    }
    stack.resize_with(total - bytes_from(0), || 0)?;
    pieces.iter().try_for_each(|piece| stack.extend_from_slice(piece))?;
    Ok(Stack {
        bytes: stack,
        pointer: top - total as u64,
        arguments: address_of(3)..address_of(4),
        environment: address_of(4)..address_of(5),
        auxiliary: (1 + listed) * WORD_BYTES..table_bytes,
    })
}
