//! What Linux asks of the container.

use crate::Operation;
use crate::processor::linux;
use core::ffi::c_int;
use core::slice;
use mortise_service::system::{InterruptMessage, Register, Width};
use mortise_service::{Context, Error, Result};

/// The machine around Linux. Functions are numbered from zero, and interrupts from one.
pub trait Host: Sync {
    /// Adds whole lines to the log.
    fn log(&self, cx: &Context, text: &[u8]);

    /// Reads a function's configuration.
    fn configuration(&self, cx: &Context, function: usize, at: Register) -> Result<u32>;

    /// Writes it.
    fn configure(&self, cx: &Context, function: usize, at: Register, value: u32) -> Result<()>;

    /// Lets a function, which its driver has reset, reach memory.
    fn activate(&self, cx: &Context, function: usize) -> Result<()>;

    /// Has a function's message `index` raise `irq`.
    fn connect_message(
        &self,
        cx: &Context,
        irq: u8,
        function: usize,
        index: u8,
    ) -> Result<InterruptMessage>;

    /// Has a function's pin raise `irq`, once that is unmasked.
    fn connect_pin(&self, cx: &Context, irq: u8, function: usize) -> Result<()>;

    /// The same for a shared interrupt of the device tree.
    fn connect_line(&self, cx: &Context, irq: u8, number: u32) -> Result<()>;

    /// Lets a pin or a line fire once more.
    fn unmask(&self, cx: &Context, irq: u8) -> Result<()>;

    /// Serves a file system's request to the disk that it was mounted with.
    fn transfer(
        &self,
        cx: &Context,
        disk: u32,
        operation: Operation,
        offset: u64,
        data: &mut [u8],
    ) -> Result<()>;
}

fn ask(request: impl FnOnce(&dyn Host, &Context) -> Result<()>) -> c_int {
    request(linux().host, &linux().cx).map_or_else(|error| -c_int::from(error.errno()), |()| 0)
}

fn register(offset: u32, bytes: u32) -> Register {
    let width = match bytes {
        1 => Width::Byte,
        2 => Width::Half,
        _ => Width::Word,
    };
    Register { offset, width }
}

#[unsafe(no_mangle)]
extern "C" fn host_now() -> u64 {
    linux().cx.now().0
}

#[unsafe(no_mangle)]
extern "C" fn host_date() -> u64 {
    linux().cx.date().as_nanos() as u64
}

#[unsafe(no_mangle)]
unsafe extern "C" fn host_log(text: *const u8, bytes: usize) {
    // SAFETY: Linux lends the text for the call.
    linux().host.log(&linux().cx, unsafe { slice::from_raw_parts(text, bytes) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn host_abort(text: *const u8, bytes: usize) -> ! {
    // SAFETY: as above.
    panic!("Linux: {}", unsafe { slice::from_raw_parts(text, bytes) }.escape_ascii())
}

#[unsafe(no_mangle)]
extern "C" fn host_configuration_read(
    function: u32,
    at: u32,
    bytes: u32,
    value: &mut u32,
) -> c_int {
    ask(|host, cx| {
        host.configuration(cx, function as usize, register(at, bytes)).map(|it| *value = it)
    })
}

#[unsafe(no_mangle)]
extern "C" fn host_configuration_write(function: u32, at: u32, bytes: u32, value: u32) -> c_int {
    ask(|host, cx| host.configure(cx, function as usize, register(at, bytes), value))
}

#[unsafe(no_mangle)]
extern "C" fn host_function_ready(function: u32) -> c_int {
    ask(|host, cx| host.activate(cx, function as usize))
}

#[unsafe(no_mangle)]
extern "C" fn host_connect_message(
    irq: u32,
    function: u32,
    index: u32,
    address: &mut u64,
    data: &mut u32,
) -> c_int {
    ask(|host, cx| {
        let index = index.try_into().map_err(|_| Error::NOSPC)?;
        let message = host.connect_message(cx, irq as u8, function as usize, index)?;
        (*address, *data) = (message.address, message.data);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn host_connect_pin(irq: u32, function: u32) -> c_int {
    ask(|host, cx| host.connect_pin(cx, irq as u8, function as usize))
}

#[unsafe(no_mangle)]
extern "C" fn host_connect_line(irq: u32, number: u32) -> c_int {
    ask(|host, cx| host.connect_line(cx, irq as u8, number))
}

#[unsafe(no_mangle)]
extern "C" fn host_unmask(irq: u32) {
    linux().host.unmask(&linux().cx, irq as u8).expect("the interrupt was connected");
}

#[unsafe(no_mangle)]
unsafe extern "C" fn host_disk_transfer(
    disk: u32,
    operation: Operation,
    offset: u64,
    data: *mut u8,
    bytes: usize,
) -> c_int {
    // SAFETY: Linux lends the buffer for the call, unless there is none.
    let data = if bytes == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(data, bytes) } };
    ask(|host, cx| host.transfer(cx, disk, operation, offset, data))
}
