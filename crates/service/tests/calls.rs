//! The generated client and server, joined by the test kit as the kernel would join them.

use mortise_service::glue::Request;
use mortise_service::{
    Context, Control, Error, Fault, Identity, Remote, Result, Service, Short, Sink, Source, Wire,
    interface,
};
use mortise_testkit::Machine;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug, PartialEq, Wire)]
enum Shape {
    Nothing,
    Pair(i32, bool),
    Named { label: Short<13>, size: Option<u64> },
}

#[interface]
trait Base {
    fn client(&self, cx: &Context) -> Result<u32>;
}

#[interface]
trait Sample: Base {
    fn echo(&self, cx: &Context, before: u8, shape: Shape, after: i64) -> Result<(Shape, i64)>;
    fn join(&self, cx: &Context, head: &[u8], tail: Source<'_>, into: Sink<'_>) -> Result<usize>;
    fn fail(&self, cx: &Context, error: Error) -> Result<u64>;
}

#[interface]
trait Unserved {
    fn anything(&self, cx: &Context) -> Result<()>;
}

/// `Sample` as a client with another idea of it would have it.
mod mistaken {
    use super::*;

    #[interface]
    pub trait Sample {
        fn echo(&self, cx: &Context, before: u64, shape: Shape, after: i64)
        -> Result<(Shape, i64)>;
        fn join(
            &self,
            cx: &Context,
            head: Source<'_>,
            tail: Source<'_>,
            into: Sink<'_>,
        ) -> Result<usize>;
        fn fail(&self, cx: &Context) -> Result<u64>;
    }
}

struct Server;

impl Base for Server {
    fn client(&self, cx: &Context) -> Result<u32> {
        Ok(cx.caller.identity.client)
    }
}

impl Sample for Server {
    fn echo(&self, _: &Context, before: u8, shape: Shape, after: i64) -> Result<(Shape, i64)> {
        Ok((shape, after.wrapping_add(before.into())))
    }

    fn join(
        &self,
        cx: &Context,
        head: &[u8],
        tail: Source<'_>,
        mut into: Sink<'_>,
    ) -> Result<usize> {
        let first = cx.copy(into.reborrow(), head);
        Ok(first + cx.copy(into.skip(first), tail))
    }

    fn fail(&self, _: &Context, error: Error) -> Result<u64> {
        Err(error)
    }
}

impl Service for Server {
    type Interface = dyn Sample;
    type Peers = ();

    fn start(_: &Context, (): ()) -> Result<Self> {
        Ok(Self)
    }
}

static MEMBER: mortise_service::glue::Member<Server> = mortise_service::glue::Member::new(|| ());
const REMOTE: Remote = Remote::new(3);

fn connect() -> (&'static Machine, Context) {
    let machine = Machine::new();
    machine.connect(|cx: &Context, request: Request<'_>| MEMBER.serve(cx, request));
    let cx = machine.context(Identity { client: 42, ..Identity::default() });
    assert_eq!(Control::start(&REMOTE, &cx), Ok(false));
    (machine, cx)
}

#[test]
fn a_supertrait_is_served_with_the_callers_identity() {
    assert_eq!(REMOTE.client(&connect().1), Ok(42));
}

#[test]
fn errors_cross_unchanged() {
    let (_, cx) = connect();
    for error in [Error::PERM, Error::STALE, Error::RESTARTED_DELIVERED] {
        assert_eq!(REMOTE.fail(&cx, error), Err(error));
    }
}

#[test]
fn a_lease_of_program_memory_stops_at_the_first_missing_page() {
    let (machine, cx) = connect();
    let (address, mut joined) = (machine.program_memory(b"world"), [0; 32]);
    assert_eq!(
        REMOTE.join(&cx, b"hello ", Source::program(address, 20), joined[..].as_mut().into()),
        Ok(11)
    );
    assert_eq!(&joined[..11], b"hello world");
    assert_eq!(machine.take_copy_fault().map(|fault| fault.address), Some(address + 5));
}

#[test]
fn a_request_of_the_wrong_shape_never_reaches_the_service() {
    let (_, cx) = connect();
    let bytes = Source::from(&b"x"[..]);
    assert_eq!(REMOTE.anything(&cx), Err(Error::NOSYS));
    assert_eq!(mistaken::Sample::fail(&REMOTE, &cx), Err(Error::NOSYS));
    assert_eq!(mistaken::Sample::echo(&REMOTE, &cx, 256, Shape::Nothing, 0), Err(Error::PROTO));
    assert_eq!(
        mistaken::Sample::join(&REMOTE, &cx, bytes, bytes, [0; 4][..].as_mut().into()),
        Err(Error::PROTO)
    );
}

#[test]
fn only_the_kernel_may_provoke_a_fault() {
    let (_, mut cx) = connect();
    cx.caller.badge = 2;
    assert_eq!((&MEMBER).fault(&cx, Fault::Panic), Err(Error::PERM));
    assert_eq!((&MEMBER).ping(&cx), Ok(()));
}

fn shape() -> impl Strategy<Value = Shape> {
    let named = |(label, size): (Vec<u8>, _)| Shape::Named { label: Short::new(&label), size };
    prop_oneof![
        Just(Shape::Nothing),
        any::<(i32, bool)>().prop_map(|(number, flag)| Shape::Pair(number, flag)),
        any::<(Vec<u8>, Option<u64>)>().prop_map(named),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn values_come_back_as_they_went(before: u8, shape in shape(), after: i64) {
        let expected = (shape.clone(), after.wrapping_add(before.into()));
        prop_assert_eq!(REMOTE.echo(&connect().1, before, shape, after), Ok(expected));
    }

    #[test]
    fn whatever_words_decode_encode_to_the_same_value(words in prop::collection::vec(0..16u64, Shape::WORDS)) {
        if let Some(shape) = Shape::take(&words) {
            let mut again = [0; Shape::WORDS];
            shape.put(&mut again);
            prop_assert_eq!(Shape::take(&again), Some(shape));
        } else {
            prop_assert_ne!(words[0], 0, "`Nothing` has no field that could be invalid");
        }
    }
}
