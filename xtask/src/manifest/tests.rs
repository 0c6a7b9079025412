//! What manifests mean, and how wrong ones are refused.

use super::*;
use mortise_image::Placement as Slot;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::fs;
use tempfile::TempDir;

/// A folder with an awkward name, holding the crates `safe` and `raw`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(TempDir::with_prefix("it's a \"board\" ").unwrap());
        for (name, source) in [
            ("safe", "//! Safe.\n#![no_std]\n#![forbid(missing_docs, unsafe_code)]\nfn f() {}\n"),
            ("raw", "#![no_std]\n/*\n#![forbid(unsafe_code)]\n*/\n#![deny(unsafe_code)]\n"),
        ] {
            fs::create_dir_all(folder.0.path().join(name).join("src")).unwrap();
            folder.write(&format!("{name}/Cargo.toml"), format!("package.name = \"{name}-crate\""));
            folder.write(&format!("{name}/src/lib.rs"), source);
        }
        folder
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, text).unwrap();
        path.into_os_string().into_string().unwrap()
    }

    fn load(&self, text: impl AsRef<[u8]>) -> Result<Board> {
        Board::load(&self.write("b.toml", text), &[])
    }

    /// Loads the default board with `text` from line 2 on.
    fn extend(&self, text: &str) -> Result<Board> {
        self.load(format!("extends = \"qemu-x86_64\"\n{text}"))
    }
}

fn placed(board: &str, places: &[&str]) -> Result<Board> {
    Board::load(board, &places.iter().map(|place| place.parse().unwrap()).collect::<Vec<_>>())
}

#[track_caller]
fn assert_refused(result: Result<Board>, parts: &[&str]) {
    let message = format!("{:#}", result.expect_err("the board was accepted"));
    for part in parts.iter().chain(&["\n  fix: "]) {
        assert!(message.contains(part), "no {part:?} in:\n{message}");
    }
}

fn service<'a>(board: &'a Board, name: &str) -> &'a Service {
    board.services.iter().find(|service| service.name == name).unwrap()
}

fn slot(board: &Board, name: &str) -> Slot {
    board.units[service(board, name).unit].placement
}

fn index(board: &Board, name: &str) -> u8 {
    board.services.iter().position(|service| service.name == name).unwrap() as u8
}

fn extra_services(count: usize, placement: &str) -> String {
    let entry = |n| format!("services.s{n} = {{ path = \"safe\", placement = \"{placement}\" }}\n");
    (0..count).map(entry).collect()
}

#[test]
fn kernel_paging_goes_with_address_tokens() {
    let switches = |text| Folder::new().extend(text).map(|board| board.mechanisms);
    let flags = |text| switches(text).map(|it| (it.address_tokens, it.kernel_paging)).unwrap();
    assert_eq!(flags(""), (true, true));
    assert_eq!(flags("mechanisms.kernel_paging = false"), (true, false));
    assert_eq!(flags("mechanisms.address_tokens = false"), (false, false));
    let clash = "[mechanisms]\naddress_tokens = false\nkernel_paging = true";
    assert_refused(Folder::new().extend(clash), &["b.toml:4", "needs address tokens"]);
}

#[test]
fn a_unit_has_the_pool_that_its_services_agree_on() {
    let folder = Folder::new();
    let board = folder.extend("services.fs.stacks = 9\nservices.mem.max_stacks = 20").unwrap();
    let stacks = board.units[service(&board, "fs").unit].stacks;
    assert_eq!((stacks.ready, stacks.most), (9, 20));
    let clash = folder.extend("services.fs.stacks = 9\nservices.mem.max_stacks = 8");
    assert_refused(clash, &["b.toml:3", "less than the 9"]);
}

#[test]
fn the_last_power_figure_stands_for_the_other_cores() {
    let folder = Folder::new();
    let board = folder.extend("machine.power_mw = [900, 300]").unwrap();
    assert_eq!(board.power_mw, [900, 300, 300, 300, 300, 300, 300, 300]);
    assert_refused(folder.extend("machine.power_mw = []"), &["b.toml:2", "0 numbers"]);
    assert_refused(folder.extend("machine.power_mw = [1, -1]"), &["b.toml:2", "out of range"]);
}

#[test]
fn a_container_is_a_process_of_its_own_with_devices_of_its_own() {
    let folder = Folder::new();
    let load = |text| folder.load(format!("extends = \"qemu-x86_64-ldc\"\n{text}"));
    let board = load("services.nvme.linux.config = [\"CONFIG_A\", \"B=4\"]").unwrap();
    let config = &service(&board, "nvme").container.as_ref().unwrap().config;
    assert!(
        config.iter().map(|it| (&*it.value.symbol, &*it.value.value)).eq([("A", "y"), ("B", "4")])
    );
    assert_eq!(service(&board, "nvme").grants, Grants::FRAMES | Grants::THREADS);
    for (text, cause) in [
        ("services.nvme.placement = \"domain\"", "cannot be placed in a domain"),
        ("services.nvme.with = \"ext4\"", "cannot be coalesced"),
        ("services.ext4.with = \"nvme\"", "which is a Linux container"),
        ("services.nvme.devices = [\"8086:10d3#1\"]", "claimed twice"),
        ("services.nvme.devices = [\"8086-10d3 \"]", "names no device"),
        ("services.nvme.calls = [\"proc\"]", "no use for `proc`"),
        ("services.nvme.linux.config = [\"A\\nB\"]", "is not a word"),
        ("services.nvme.linux.memory = 4", "did you mean `memory_mib`"),
        ("services.nvme = { omit = true, calls = [] }", "drops a service"),
        ("machine.nic = \"e1000e,mac=1\"", "not the name of a device model"),
    ] {
        assert_refused(load(text), &["b.toml:2", cause]);
    }
    assert_refused(placed("qemu-x86_64-ldc", &["e1000e=kernel"]), &["--place e1000e=kernel"]);
}

#[test]
fn a_single_peer_can_stand_where_a_service_takes_several() {
    let text = r#"[services]
fs.calls = ["proc", "ext4", "disks"]
net.calls = ["proc", "virtio-net"]
linux.calls = ["supervisor", "proc", "ipc", "fs", "mem", "pipe", "stdio", "net", "tty", "characters*"]"#;
    let folder = Folder::new();
    assert_eq!(folder.extend(text).unwrap().services, folder.extend("").unwrap().services);
}

#[test]
fn a_field_can_name_its_services() {
    let folder = Folder::new();
    let board =
        folder.extend("services.ext4.calls = [\"disks=tty\", \"more*=pipe,proc\"]").unwrap();
    let expected = ["tty", "pipe", "proc"].map(|name| usize::from(index(&board, name)));
    assert_eq!(service(&board, "ext4").calls, expected);
    assert_refused(
        folder.extend("services.ext4.calls = [\"disks=tty,pipe\"]"),
        &["several services"],
    );
}

#[test]
fn a_role_leads_to_whichever_services_provide_it() {
    let callees = |board: &Board, name| -> Vec<String> {
        let calls = &board.services[usize::from(index(board, name))].calls;
        calls.iter().map(|&callee| board.services[callee].name.clone()).collect()
    };
    let [pc, pi] = ["qemu-x86_64", "rpi4"].map(|name| placed(name, &[]).unwrap());
    assert_eq!([callees(&pc, "ext4"), callees(&pi, "ext4")], [["virtio-blk"], ["sdhci"]]);
    assert_eq!(
        callees(&pi, "linux"),
        [callees(&pc, "linux"), vec!["gpio".into(), "watchdog".into()]].concat()
    );
    let folder = Folder::new();
    assert_refused(
        folder.extend("services.pipe.provides = \"disks\""),
        &["both `pipe` and `virtio-blk`"],
    );
    assert_refused(
        folder.extend("services.pipe.calls = [\"a b*\"]"),
        &["b.toml:2", "cannot name a role"],
    );
}

#[test]
fn released_boards_keep_every_service_that_a_manifest_may_name() {
    let common = "supervisor proc devices ext4 ipc fs mem pipe stdio virtio-net net tty linux";
    let qemu = ["qemu-x86_64", "qemu-aarch64", "qemu-x86_64-isolated", "qemu-aarch64-isolated"];
    let others = [
        ("rpi4", format!("{common} sdhci gpio watchdog")),
        ("qemu-tee", "supervisor uart flash vault tee".to_owned()),
    ];
    let released = qemu.map(|board| (board, format!("{common} virtio-blk")));
    for (name, services) in released.into_iter().chain(others) {
        let board = placed(name, &[]).unwrap();
        for service in services.split(' ') {
            assert!(board.services.iter().any(|it| it.name == service), "{name} lacks {service}");
        }
    }
}

#[test]
fn keys_that_the_platform_cannot_follow_are_refused() {
    let folder = Folder::new();
    let pi = |text| folder.load(format!("extends = \"rpi4\"\n{text}"));
    assert_eq!(pi("[partitions.data]").unwrap().partitions.data_mib, Some(256));
    assert_refused(pi("machine.cores = 2"), &["b.toml:2", "remove"]);
    assert_refused(folder.extend("[partitions.data]"), &["b.toml:2", "card"]);
    assert_refused(folder.extend("machine.platform = \"rpi4\""), &["not x86_64"]);
}

#[test]
fn the_fast_boards_use_domains_and_coalesce_fs_into_mem() {
    for name in ["qemu-x86_64", "qemu-aarch64"] {
        let board = placed(name, &[]).unwrap();
        let domains = ["proc", "virtio-blk", "ext4", "fs", "mem", "pipe", "virtio-net", "net"];
        assert_eq!(
            domains.map(|name| slot(&board, name)),
            [0, 1, 2, 3, 3, 4, 5, 6].map(Slot::Domain)
        );
        assert_eq!((index(&board, "supervisor"), slot(&board, "stdio")), (0, Slot::Process(0)));
        assert_eq!(usize::from(index(&board, "linux")), board.services.len() - 1);
        assert_eq!(slot(&board, "linux"), Slot::Kernel);
    }
}

#[test]
fn the_isolated_boards_give_each_service_a_process() {
    for name in ["qemu-x86_64-isolated", "qemu-aarch64-isolated"] {
        let board = placed(name, &[]).unwrap();
        for name in [
            "supervisor",
            "proc",
            "devices",
            "virtio-blk",
            "ext4",
            "fs",
            "mem",
            "pipe",
            "net",
            "tty",
        ] {
            assert_eq!(slot(&board, name), Slot::Process(index(&board, name)));
        }
    }
}

#[test]
fn placing_a_host_moves_its_guests_and_placing_a_guest_parts_them() {
    let board = placed("qemu-x86_64", &["mem=process"]).unwrap();
    assert_eq!([slot(&board, "fs"), slot(&board, "mem")], [Slot::Process(index(&board, "mem")); 2]);
    let board = placed("qemu-x86_64", &["fs=process"]).unwrap();
    assert_eq!(
        [slot(&board, "fs"), slot(&board, "mem")],
        [Slot::Process(index(&board, "fs")), Slot::Domain(3)]
    );
}

#[test]
fn a_service_restarts_only_if_its_whole_unit_can() {
    let board = Folder::new().extend("services.pipe.with = \"proc\"").unwrap();
    assert!(!service(&board, "pipe").restartable && service(&board, "tty").restartable);
    assert!(!service(&placed("qemu-x86_64", &["tty=kernel"]).unwrap(), "tty").restartable);
}

#[test]
fn a_new_service_is_a_process_with_no_authority() {
    let board = Folder::new().extend("[services.sensor]\npath = \"raw\"").unwrap();
    let sensor = service(&board, "sensor");
    assert_eq!(slot(&board, "sensor"), Slot::Process(index(&board, "sensor")));
    assert_eq!((sensor.grants, sensor.calls.len()), (Grants::empty(), 0));
    assert_eq!(sensor.package.library, "raw_crate");
}

#[test]
fn replacing_a_driver_drops_its_inherited_devices() {
    let path = format!("path = '{}/../drivers/virtio-blk'", env!("CARGO_MANIFEST_DIR"));
    let count = |keys: &str| {
        let board = Folder::new().extend(&format!("[services.virtio-blk]\n{keys}")).unwrap();
        service(&board, "virtio-blk").devices.len()
    };
    let listed = format!("devices = ['1234:11e8']\n{path}");
    assert_eq!([count("restart = 'never'"), count(&path), count(&listed)], [2, 0, 1]);
}

#[test]
fn changing_the_architecture_drops_the_inherited_cpu() {
    let board = Folder::new().extend("[machine]\narch = \"aarch64\"\ncores = 8").unwrap();
    let cpu = "cortex-a76".to_owned();
    assert_eq!(
        board.machine,
        Machine {
            hardware: Default::default(),
            arch: Arch::Aarch64,
            platform: Platform::Qemu,
            cpu,
            cores: 8,
            memory_mib: 1024,
            hardening: Default::default(),
            iommu: true
        }
    );
}

#[test]
fn one_key_adds_or_removes_the_iommu_and_its_service() {
    let folder = Folder::new();
    let with = folder.extend("services.iommu.placement = \"domain\"").unwrap();
    assert_eq!(service(&with, "devices").calls, [usize::from(index(&with, "iommu"))]);
    assert!(with.machine.iommu && matches!(slot(&with, "iommu"), Slot::Domain(_)));
    let without = folder.extend("machine.iommu = false").unwrap();
    assert!(!without.machine.iommu && without.services.iter().all(|it| it.name != "iommu"));
    assert_refused(
        folder.load("extends = \"rpi4\"\nmachine.iommu = true"),
        &["b.toml:2", "no IOMMU"],
    );
    assert_refused(folder.extend("services.devices.calls = []"), &["behind the IOMMU"]);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let folder = Folder::new();
    let text = "extends = \"qemu-aarch64\"\n[services.pipe]\nplacement = \"process\"\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(folder.load(&windows).unwrap(), folder.load(text).unwrap());
    assert_refused(folder.load(windows + "oops = 1"), &["b.toml:4:"]);
}

#[test]
fn each_mistake_is_refused_at_its_line() {
    let folder = Folder::new();
    let cases: &[(&str, &[&str])] = &[
        ("[service.pipe]", &[":2: unknown key `service`", "did you mean `services`?"]),
        ("[machine]\nmemory = 64", &[":3: unknown key", "did you mean `memory_mib`?"]),
        ("[services.pipe]\nplacment = 1", &[":3: unknown key", "did you mean `placement`?"]),
        ("[services.pipe]\nplacement = \"IC2\"", &[":3:", "`kernel`, `domain`, `process`"]),
        ("[services.pipe]\nplacement = process", &[":3: this is not valid TOML"]),
        ("[services.pipe]\ncalls = \"fs\"", &[":3: `calls` must be a list"]),
        ("[services.pipe]\ncalls = [\n\"fs\",\n\"prc\"]", &[":5: unknown service", "`proc`?"]),
        ("[services.pipe]\ncalls = [\"fs\", \"fs\"]", &[":3:", "twice"]),
        ("[services.pipe]\ngrants = [\"frame\"]", &[":3:", "did you mean `frames`?"]),
        ("[services.pipe]\nwith = \"nobody\"", &[":3: unknown service `nobody`"]),
        ("[services.pipes]", &[":2: unknown service `pipes`", "did you mean `pipe`?"]),
        ("[services.x]\npath = \"gone\"", &[":3:", "gone/Cargo.toml"]),
        ("[services.proc]\ncalls = [\"mem\"]", &[":3: call cycle: proc -> mem -> fs -> proc"]),
        ("[services.pipe]\ncalls = [\"pipe\"]", &[":3: call cycle: pipe -> pipe"]),
        ("[services.x]\npath = \"safe\"\ncalls = [\"linux\"]", &[":4:", "nothing may call"]),
        ("[services.supervisor]\ncalls = [\"pipe\"]", &[":3: the supervisor starts first"]),
        ("[services.mem]\nwith = \"fs\"", &[":3: `with` loop: fs -> mem -> fs"]),
        ("[services.pipe]\nwith = \"fs\"", &[":3: `with` chain: pipe -> fs -> mem", "\"mem\""]),
        ("[services.fs]\nwith = \"mem\"\nplacement = \"domain\"", &[":4:", "both"]),
        ("[services.linux]\nwith = \"mem\"", &[":3:", "must be in the kernel"]),
        ("[services.x]\npath = \"raw\"\nplacement = \"domain\"", &[":4:", "forbid(unsafe_code)"]),
        ("[services.x]\npath = \"raw\"\nwith = \"pipe\"", &[":4:", "forbid(unsafe_code)"]),
        ("[services.\"../fs\"]", &[":2:", "is not allowed"]),
        ("[services.kernel]", &[":2:", "is reserved"]),
        ("[services.abcdefghijklmnopqrstuvwxy]", &[":2:", "longer than 24"]),
        ("[services.a-b]\n[services.a_b]", &[":3:", "differs from `a-b`"]),
        ("[hardening]\nmonitor = true", &[":3:", "x86_64 has no monitor"]),
        ("[hardening]\nbranch_protektion = true", &[":3:", "`branch_protection`?"]),
        ("[machine]\ncores = 9", &[":3:", "from 1 to 8"]),
        ("[machine]\nmemory_mib = -1", &[":3:", "from 16 to 65536"]),
        ("[machine]\ncpu = \"max,-pks\"", &[":3:", "not the name of a CPU"]),
    ];
    for (text, parts) in cases {
        assert_refused(folder.extend(text), &[&["b.toml:"], *parts].concat());
    }
}

#[test]
fn a_domain_links_unsafe_code_only_if_it_is_approved() {
    let folder = Folder::new();
    let load = |dependency: &str, keys: &str| {
        let manifest = format!("package.name = \"safe-crate\"\n[dependencies]\n{dependency}");
        folder.write("safe/Cargo.toml", manifest);
        folder.extend(&format!("[services.x]\npath = \"safe\"\n{keys}"))
    };
    let domain = "placement = \"domain\"";
    for (dependency, name) in [
        ("raw-crate.path = \"../raw\"", "raw-crate"),
        ("heapless = \"0.9\"", "heapless"),
        ("spin = { package = \"libc\", version = \"0.2\" }", "libc"),
    ] {
        assert_refused(load(dependency, domain), &["b.toml:4:", &format!("safe-crate -> {name}")]);
        load(dependency, &format!("{domain}\napproved = [\"{name}\"]")).unwrap();
        load(dependency, "placement = \"process\"").unwrap();
    }
    load("mortise-service = \"0.1\"\nmortise-abi = \"0.1\"\nzerocopy = \"0.8\"", domain).unwrap();
    assert_refused(load("mortise-guest = \"0.1\"", domain), &["safe-crate -> mortise-guest"]);
}

#[test]
fn a_wrong_option_is_refused_by_name() {
    assert_refused(placed("qemu-x86-64", &[]), &["--board qemu-x86-64:", "`qemu-x86_64`?"]);
    assert_refused(placed("qemu-x86_64", &["ttyy=kernel"]), &["--place ttyy=kernel:", "`tty`?"]);
    assert_refused(placed("qemu-x86_64", &["linux=domain"]), &["--place linux=domain:"]);
    assert!("pipe".parse::<Place>().is_err() && "pipe=user".parse::<Place>().is_err());
}

#[test]
fn domains_and_services_are_accepted_up_to_their_limits() {
    let folder = Folder::new();
    for (arch, free) in [("x86_64", 5), ("aarch64", 1)] {
        let board = |n| format!("extends = \"qemu-{arch}\"\n{}", extra_services(n, "domain"));
        folder.load(board(free)).unwrap();
        let refusal = format!("b.toml:{}: too many domains", free + 2);
        assert_refused(folder.load(board(free + 1)), &[&refusal]);
    }
    let free = 32 - folder.extend("").unwrap().services.len();
    folder.extend(&extra_services(free, "process")).unwrap();
    let refusal = format!(":{}: too many services", free + 2);
    assert_refused(folder.extend(&extra_services(free + 1, "process")), &[&refusal]);
}

#[test]
fn extends_must_end_soon_at_a_real_file() {
    let folder = Folder::new();
    assert_refused(folder.load("\nextends = \"no.toml\""), &["b.toml:2:", "does not exist"]);
    folder.write("a.toml", "extends = \"./b.toml\"");
    assert_refused(folder.load("extends = \"a.toml\""), &["a.toml:1: `extends` loop"]);
    for n in 0..20 {
        folder.write(&format!("{n}.toml"), format!("extends = \"{}.toml\"", n + 1));
    }
    assert_refused(folder.load("extends = \"0.toml\""), &["14.toml:1:", "16 files deep"]);
}

#[test]
fn a_file_that_is_no_manifest_is_refused() {
    let folder = Folder::new();
    assert_refused(folder.load(""), &["b.toml:1: the board names no architecture"]);
    assert_refused(folder.load("machine.arch = \"x86_64\""), &["b.toml:1:", "no supervisor"]);
    assert_refused(folder.load(b"#\n# caf\xe9"), &["b.toml:2: the text is not UTF-8"]);
    assert_refused(folder.load("#".repeat(70_000)), &["b.toml:1:", "larger than 64 KiB"]);
    assert_refused(folder.load(format!("a = {}", "[".repeat(60_000))), &["b.toml:1:"]);
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_call_graph_is_ordered_unless_it_has_a_cycle(
        edges in prop::collection::btree_set((0..6usize, 0..6usize), 0..7),
    ) {
        let text: String = (0..6).map(|caller| {
            let calls = edges.iter().filter(|edge| edge.0 == caller);
            let calls: Vec<_> = calls.map(|edge| format!("s{}", edge.1)).collect();
            format!("services.s{caller} = {{ path = \"safe\", calls = {calls:?} }}\n")
        }).collect();
        // Calls into services that call nothing are peeled away; only cycles survive that.
        let mut tangled = edges.clone();
        for _ in 0..6 {
            let callers: Vec<_> = tangled.iter().map(|edge| edge.0).collect();
            tangled.retain(|edge| callers.contains(&edge.1));
        }
        let result = Folder::new().extend(&text);
        if tangled.is_empty() {
            let services = result.unwrap().services;
            prop_assert!(services.iter().enumerate().all(|(i, s)| s.calls.iter().all(|&c| c < i)));
            prop_assert_eq!([&*services[0].name, &*services[services.len() - 1].name], ["supervisor", "linux"]);
        } else {
            assert_refused(result, &["call cycle"]);
        }
    }

    #[test]
    fn a_damaged_manifest_loads_or_is_refused_with_a_line(at in 0..90usize, byte: u8) {
        let mut text = b"extends = \"qemu-x86_64\"\n[machine]\ncores = 4\n\
            [services.pipe]\ncalls = [\"proc\"]\nwith = \"tty\"\n".to_vec();
        text[at] = byte;
        if let Err(error) = Folder::new().load(text) {
            assert_refused(Err(error), &["b.toml:"]);
        }
    }
}

#[test]
fn a_program_and_the_root_are_overridden_key_by_key() {
    let folder = Folder::new();
    let base = "extends = \"qemu-x86_64\"\nroot = { packages = [\"bash\"], overlay = \"safe\" }\n\
                programs.web = { command = [\"a\", \"b c\"], restart = \"always\" }";
    folder.write("base.toml", base);
    let own = "extends = \"base.toml\"\nroot.packages = []\nprograms.web.user = \"nobody\"";
    let Board { root, programs, .. } = folder.load(own).unwrap();
    assert_eq!((root.packages, root.overlay), (vec![], Some(folder.0.path().join("safe"))));
    let [web] = &programs[..] else { panic!("{programs:?}") };
    assert_eq!(web.command, ["a", "b c"]);
    assert_eq!((&*web.user.value, web.restart), ("nobody", mortise_init::Restart::Always));
}

#[test]
fn a_mistake_in_the_root_or_a_program_is_refused_at_its_line() {
    for (text, cause) in [
        ("root.package = []", "did you mean `packages`"),
        ("root.packages = [\"bash=5\"]", "not the name of a Debian package"),
        ("root.overlay = \"absent\"", "absent is not a folder"),
        ("root.users = [\"a:b\"]", "user name `a:b`"),
        ("root.read_only = \"yes\"", "must be true or false"),
        ("[programs.web]", "has no `command`"),
        ("[programs.\"a b\"]", "program name `a b`"),
        ("programs.web.command = []", "names no program"),
        ("programs.web.command = \"a b\"", "must be a list"),
        ("programs.web.command = [\"a\\u0000\"]", "zero byte"),
        ("programs.web.restart = \"allways\"", "did you mean `always`"),
    ] {
        assert_refused(Folder::new().extend(text), &["b.toml:2: ", cause]);
    }
}

#[test]
fn a_nic_is_overridden_key_by_key() {
    let folder = Folder::new();
    let base = "extends = 'qemu-x86_64'\nnet.lan = { dhcp = true, dns = '10.0.0.1' }";
    folder.write("base.toml", base);
    let own =
        "net.lan = { dhcp = false, address = ['10.0.0.2/8', 'fd00::2/64'], gateway = '10.0.0.1' }";
    let board = folder.load(format!("extends = 'base.toml'\n{own}")).unwrap();
    let [lan] = &board.interfaces[..] else { panic!("{:?}", board.interfaces) };
    assert_eq!((lan.dhcp, lan.addresses.len(), &lan.gateways), (false, 2, &lan.name_servers));
}

#[test]
fn a_mistake_in_a_nic_is_refused_at_its_line() {
    for (text, cause) in [
        ("net.lo = {}", "not for a NIC"),
        ("net.'a,b' = {}", "`a,b` is not"),
        ("net.a.adress = ''", "did you mean `address`"),
        ("net.a.address = '10.0.0.2'", "write it like \"192.168.1.2/24\""),
        ("net.a.address = '10.0.0.2/33'", "not a valid `address`"),
        ("net.a.address = '224.0.0.1/8'", "not a valid `address`"),
        ("net.a.dns = ['::1', '::1']", "each once"),
        ("net.a.max_flows = 0", "from 1 to 1048576"),
        ("net.a.allow = ['tcp 0']", "write it like \"tcp 22\""),
        ("net.a = { nat = true, forward = false }", "does not forward"),
        ("net.a = { nat = true, address = 'fd00::1/64' }", "lets no IPv6 in"),
        ("net.a.port_forwards = 'tcp 80 10.0.0.2:80'", "has no NAT"),
        ("net.a.port_forwards = 'ping 80 10.0.0.2:80'", "not valid in `port_forwards`"),
        ("net.a = { nat = true, port_forwards = ['udp 1 1.1.1.1:1', 'udp 1 1.1.1.2:1'] }", "twice"),
        ("net.a.dhcp_pool = '10.0.0.9-10.0.0.8'", "not valid in `dhcp_pool`"),
        ("net.a.dhcp_pool = '10.0.0.8-10.0.0.9'", "not on a network of `a`"),
        ("net.a.dhcp_pool = '10.0.0.0-10.0.4.0'", "at most 1024"),
        ("net.a = { address = '10.0.0.2/8', dhcp_pool = '10.0.0.1-10.0.0.3' }", "own address"),
        ("net.a = { dhcp = true, address = '10.0.0.2/8' }", "both `dhcp` and"),
        ("net.a = { address = '10.0.0.2/24', gateway = '10.0.1.1' }", "not a neighbour"),
        ("net.a = { address = '10.0.0.2/8', gateway = ['10.0.0.1', '10.0.0.3'] }", "two gateways"),
    ] {
        assert_refused(Folder::new().extend(text), &["b.toml:2: ", cause]);
    }
}

#[test]
fn a_mistake_in_a_tee_is_refused_at_its_line() {
    for (text, cause) in [
        ("secure.load_address = 0x0e10_0000", "not aligned"),
        ("secure.load_address = 0x1000_0000", "outside `memory`"),
        ("secure.shared = [0x0e10_0000, 0x1000]", "overlaps"),
        ("secure.shared = [0x4020_0000]", "not a range"),
        ("secure.device_key = 'b.toml'", "not 32 bytes"),
        ("services.uart.registers = [0x0e20_0000, 0x1000]", "overlaps"),
        ("services.uart.placement = 'domain'", "no domains"),
        ("services.uart.with = 'keystore'", "to itself"),
        ("tas.keystore.uuid = '5f1c9a3e'", "not a UUID"),
        ("tas.other.path = 'safe'", "has no `uuid`"),
    ] {
        let board = Folder::new().load(format!("extends = 'qemu-tee'\n{text}"));
        assert_refused(board, &["b.toml:2: ", cause]);
    }
}
