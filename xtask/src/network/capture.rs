//! `--pcap`. QEMU records each NIC apart, so each writes to a pipe, and threads merge the pipes.

use std::{
    fs::File,
    io::{self, BufReader, ErrorKind, PipeWriter, Read, Write},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

const FILE_HEADER_BYTES: usize = 24;
/// A record's header is four words, of which the third is the length of what follows.
const RECORD_HEADER_WORDS: usize = 4;

/// A recording.
pub struct Capture {
    /// The file, and whether it has its header.
    output: Arc<Mutex<(File, bool)>>,
    threads: Vec<JoinHandle<()>>,
}

impl Capture {
    pub fn new(file: File) -> Self {
        Self { output: Arc::new(Mutex::new((file, false))), threads: Vec::new() }
    }

    /// A pipe for one stream in pcap's format.
    pub fn tap(&mut self) -> io::Result<PipeWriter> {
        let ((reader, writer), output) = (io::pipe()?, self.output.clone());
        self.threads.push(thread::spawn(move || {
            let error = merge(BufReader::new(reader), &output).unwrap_err();
            if error.kind() != ErrorKind::UnexpectedEof {
                eprintln!("error: --pcap has stopped recording: {error}");
            }
        }));
        Ok(writer)
    }

    /// Waits until every writer has closed its pipe, and all is written.
    pub fn finish(self) {
        self.threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

fn merge(
    mut input: impl Read,
    output: &Mutex<(File, bool)>,
) -> io::Result<std::convert::Infallible> {
    let lock = || output.lock().expect("no thread panics with the lock");
    let mut header = [0; FILE_HEADER_BYTES];
    input.read_exact(&mut header)?;
    if let (file, has_header @ false) = &mut *lock() {
        *has_header = true;
        file.write_all(&header)?;
    }
    loop {
        let mut words = [[0; 4]; RECORD_HEADER_WORDS];
        input.read_exact(words.as_flattened_mut())?;
        let mut packet = vec![0; u32::from_ne_bytes(words[2]) as usize];
        input.read_exact(&mut packet)?;
        lock().0.write_all(&[words.as_flattened(), &packet].concat())?;
    }
}
