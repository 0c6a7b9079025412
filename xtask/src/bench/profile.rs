//! Turns sampled stacks of addresses into a list of hot functions, and a flame graph.
//!
//! A stack starts where its unit was entered, since a gate or a trap passes on no frame pointer.

use super::sample::Sample;
use crate::{link, manifest::Board};
use anyhow::{Result, anyhow};
use goblin::elf::Elf;
use inferno::flamegraph;
use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    fs::{self, File},
    io::BufWriter,
    ops::Range,
    path::Path,
    rc::Rc,
};

const LISTED: usize = 30;
/// Stands for every address outside Mortise.
const PROGRAM: &str = "program";

struct Unit {
    name: Rc<str>,
    addresses: Range<u64>,
    symbols: addr2line::Loader,
}

#[derive(Clone)]
struct Frame {
    function: Rc<str>,
    /// The file and the line that it was at.
    line: Rc<str>,
    /// It is this repository's, not the standard library's or a dependency's.
    is_ours: bool,
    is_inlined: bool,
}

/// One stack, outermost first, and its instructions for one operation.
struct Stack {
    unit: Rc<str>,
    frames: Vec<Frame>,
    instructions: f64,
}

/// Names the addresses of a board's units.
pub struct Symbols {
    units: Vec<Unit>,
    known: HashMap<u64, Vec<Frame>>,
}

pub struct Profile(Vec<Stack>);

impl Symbols {
    pub fn new(board: &Board) -> Result<Self> {
        let system = link::build(board)?;
        let units = board.units.iter().zip(system.elves()).map(|(unit, elf)| {
            let symbols = addr2line::Loader::new(elf)
                .map_err(|error| anyhow!("cannot read {}: {error}", elf.display()))?;
            Ok(Unit { name: unit.name[..].into(), addresses: code(elf)?, symbols })
        });
        Ok(Self { units: units.collect::<Result<_>>()?, known: HashMap::new() })
    }

    pub fn profile(&mut self, sample: &Sample) -> Profile {
        let scale = sample.cost / sample.stacks.values().sum::<u64>() as f64;
        let stacks = sample.stacks.iter().map(|(addresses, &count)| {
            let (mut unit, mut frames) = (None, Vec::new());
            for (depth, &address) in addresses.iter().enumerate() {
                // One less than a return address is within the call.
                let address = address.wrapping_sub(u64::from(depth > 0));
                let owner = self.units.iter().find(|unit| unit.addresses.contains(&address));
                let Some(owner) = owner else { break };
                unit.get_or_insert_with(|| owner.name.clone());
                let known = self.known.entry(address).or_insert_with(|| owner.frames(address));
                frames.extend_from_slice(known);
            }
            frames.reverse();
            let unit = unit.unwrap_or_else(|| PROGRAM.into());
            Stack { unit, frames, instructions: count as f64 * scale }
        });
        Profile(stacks.collect())
    }
}

/// The addresses of the code in an ELF file.
fn code(elf: &Path) -> Result<Range<u64>> {
    let segments = Elf::parse(&fs::read(elf)?)?.program_headers;
    let code = segments.iter().filter(|segment| segment.is_executable());
    let ranges = code.map(|segment| segment.p_vaddr..segment.p_vaddr + segment.p_memsz);
    Ok(ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default())
}

impl Unit {
    /// The function at `address`, after those that are inlined in it there.
    fn frames(&self, address: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        let mut found = self.symbols.find_frames(address).ok();
        while let Some(frame) = found.as_mut().and_then(|found| found.next().ok()?) {
            let Some(Ok(function)) = frame.function.as_ref().map(|name| name.demangle()) else {
                continue;
            };
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            let file = Path::new(file.unwrap_or("?"));
            let ours = file.strip_prefix(crate::workspace()).ok();
            let line = format!("{}:{}", ours.unwrap_or(file).display(), line.unwrap_or(0)).into();
            let function = match function.split('<').next() {
                // Line tables name an inlined function with its type arguments, and no module.
                Some(name) if !name.is_empty() && !name.contains("::") => {
                    format!("{name} ({})", module(file).display())
                }
                _ => function.into_owned(),
            };
            let function = tidy(&function);
            frames.push(Frame { function, line, is_ours: ours.is_some(), is_inlined: true });
        }
        let symbol = self.symbols.find_symbol(address).unwrap_or("?");
        let function = tidy(&format!("{:#}", rustc_demangle::demangle(symbol)));
        let outermost = frames.pop();
        let (line, is_ours) = outermost.map_or((function.clone(), true), |f| (f.line, f.is_ours));
        frames.push(Frame { function, line, is_ours, is_inlined: false });
        frames
    }
}

/// The name of the module or the crate that `file` is.
fn module(file: &Path) -> &OsStr {
    let mut names = file.ancestors().filter_map(Path::file_stem);
    names.find(|name| !["mod", "lib", "src"].map(OsStr::new).contains(name)).unwrap_or_default()
}

/// A semicolon would end a frame of the flame graph.
fn tidy(name: &str) -> Rc<str> {
    name.replace("mortise_", "").replace(';', ",").into()
}

impl Profile {
    /// Where the instructions of one operation go, in four ways.
    pub fn summary(&self) -> String {
        fn innermost(stack: &Stack, wanted: fn(&Frame) -> bool) -> Option<&Frame> {
            stack.frames.iter().rev().find(|frame| wanted(frame))
        }
        let units = self.ranking("by unit", |stack| vec![stack.unit.to_string()]);
        let functions = self.ranking("in a function, and what is inlined in it", |stack| {
            let frame = innermost(stack, |frame| !frame.is_inlined);
            Vec::from_iter(frame.map(|frame| format!("[{}] {}", stack.unit, frame.function)))
        });
        let totals =
            self.ranking("in a function, inlined or not, and all that it calls", |stack| {
                let ours = stack.frames.iter().filter(|frame| frame.is_ours);
                Vec::from_iter(BTreeSet::from_iter(ours.map(|frame| frame.function.to_string())))
            });
        let lines = self.ranking("at a line, and in the libraries that it calls", |stack| {
            let frame = innermost(stack, |frame| frame.is_ours);
            Vec::from_iter(frame.map(|frame| format!("{} {}", frame.line, frame.function)))
        });
        [units, functions, totals, lines].join("\n")
    }

    fn ranking(&self, title: &str, keys: impl Fn(&Stack) -> Vec<String>) -> String {
        let mut costs = HashMap::<String, f64>::new();
        for stack in &self.0 {
            keys(stack)
                .into_iter()
                .for_each(|k| *costs.entry(k).or_default() += stack.instructions);
        }
        let mut costs = Vec::from_iter(costs);
        costs.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let total: f64 = self.0.iter().map(|stack| stack.instructions).sum();
        let lines = costs
            .iter()
            .take(LISTED)
            .map(|(name, cost)| format!("{cost:>12.0} {:>5.1}%  {name}\n", 100.0 * cost / total));
        format!("Instructions {title}:\n{}", lines.collect::<String>())
    }

    /// Writes the graph, and beside it the folded stacks that it is drawn from.
    pub fn write_flame_graph(&self, title: &str, file: &Path) -> Result<()> {
        let mut folded = HashMap::<String, f64>::new();
        for stack in &self.0 {
            let frames = stack.frames.iter().map(|frame| &*frame.function);
            let frames = frames.chain(stack.frames.is_empty().then_some(&*stack.unit));
            *folded.entry(frames.collect::<Vec<_>>().join(";")).or_default() += stack.instructions;
        }
        // Counts are whole numbers, and an operation may be only a few hundred instructions.
        let lines = folded.iter().map(|(frames, cost)| format!("{frames} {:.0}\n", cost * 1e3));
        let text: String = BTreeSet::from_iter(lines).into_iter().collect();
        fs::write(file.with_extension("folded"), &text)?;

        let mut options = flamegraph::Options::default();
        (options.title, options.deterministic) = (title.to_owned(), true);
        options.count_name = "instructions in 1,000 operations".to_owned();
        Ok(flamegraph::from_lines(&mut options, text.lines(), BufWriter::new(File::create(file)?))?)
    }
}
