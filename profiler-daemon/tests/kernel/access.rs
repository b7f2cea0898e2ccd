//! What the TCP listener serves, and what it refuses.

use rustix::process::Signal;

use crate::fixtures::portable;
use crate::harness::*;

const READ: &str = "-H 'Authorization: Bearer a-token-that-may-read'";
const CONTROL: &str = "-H 'authorization: bearer a-token-that-may-control'";

fn write_tokens() {
    write("read", "# Prometheus\r\n a-token-that-may-read \r\n");
    write("control", "a-token-that-may-control");
}

fn http_status(arguments: &str) -> String {
    stdout(&try_sh(&format!("curl --noproxy '*' -s -o body -w '%{{http_code}}' {arguments}")))
}

/// The name of the error, or else OK.
fn grpc_status(options: &str, address: &str, method: &str) -> String {
    let protos = format!(
        "-import-path {}/../proto -proto inflight/v1/profiler.proto",
        env!("CARGO_MANIFEST_DIR")
    );
    let output = try_sh(&format!(
        "grpcurl {protos} {options} {address} inflight.v1.ProfilerService/{method}"
    ));
    let complaint = stderr(&output);
    let code = complaint.split("Code: ").nth(1).and_then(|it| it.lines().next());
    (if output.status.success() { "OK" } else { code.unwrap_or("no connection") }).to_owned()
}

#[test]
fn a_listener_that_would_be_unsafe_is_refused_at_the_start() {
    isolated(|| {
        write_tokens();
        write("short", "secret");
        certificate("server");
        for (listen, reason) in [
            ("address = '0.0.0.0:1'\nread_tokens = 'read'", "off loopback needs TLS"),
            ("address = '[::]:1'", "off loopback needs TLS"),
            ("address = '127.0.0.1:1'\nread_ca = 'server-ca.pem'", "client certificates need TLS"),
            ("address = '127.0.0.1:1'\nread_tokens = 'short'", "line 1: a token has at least 16"),
            ("address = '127.0.0.1:1'\ncertificate = 'server.pem'", "given together"),
        ] {
            write("c.toml", &format!("[listen]\n{listen}"));
            let output = try_sh("unshare --net timeout 9 inflight daemon --config c.toml");
            assert!(
                output.status.code() == Some(1) && stderr(&output).contains(reason),
                "{}",
                stderr(&output)
            );
        }
        let _daemon = Daemon::start("");
        assert!(!sh("ss -Hltnp").contains("inflight"));
    });
}

#[test]
fn tokens_give_the_right_to_read_or_to_control() {
    isolated(|| {
        write_tokens();
        let address = format!("127.0.0.1:{}", free_port());
        write("c.toml", "[listen]\nread_tokens = 'read'\ncontrol_tokens = 'control'");
        let daemon = Daemon::start(&format!("-F 997 --config c.toml --listen {address}"));
        let _program = Running::start(&portable("chain"));
        let (scrape, wrong) = (
            format!("{address}/debug/pprof/profile?seconds=1"),
            "-H 'Authorization: Bearer a-token-that-may-rea'",
        );
        assert_eq!(
            ["", wrong, READ].map(|it| http_status(&format!("{it} {scrape}"))),
            ["401", "401", "200"]
        );
        let top = sh("pprof -top body");
        assert!(top.contains("step_z") && top.contains("Duration: 1"), "{top}");
        assert_eq!(http_status(&format!("{READ} {scrape}0000")), "400");
        assert_eq!(
            ["healthz", "healthz/../x --path-as-is", "metrics"]
                .map(|it| http_status(&format!("{address}/{it}"))),
            ["200", "401", "200"]
        );
        let metrics = sh("cat body");
        assert!(metrics.contains("\ninflight_samples_taken_total ") && !metrics.contains("chain"));

        let call = |credentials: &str, method| {
            grpc_status(&format!("-plaintext {credentials}"), &address, method)
        };
        for method in ["GetStatus", "Query", "ListMarkers"] {
            assert_eq!(
                ["", wrong, READ].map(|it| call(it, method)),
                ["Unauthenticated", "Unauthenticated", "OK"]
            );
        }
        for method in ["Capture", "StopCapture", "AddMarker", "Pause", "Resume"] {
            assert_eq!(
                ["", READ].map(|it| call(it, method)),
                ["Unauthenticated", "PermissionDenied"]
            );
        }
        assert_eq!(call(CONTROL, "Resume"), "OK");
        assert!(!try_sh(&format!("grpcurl -plaintext {address} list")).status.success());

        let watch = |credentials: &str, name: &str| {
            let call = format!(
                "-d '{{\"interval\": \"0.2s\"}}' {address} inflight.v1.ProfilerService/Watch"
            );
            write(
                &format!("{name}.sh"),
                &format!(
                    "grpcurl -plaintext {credentials} {call} >{name}.json; touch {name}.ended"
                ),
            );
            let stream = Running::start(&format!("sh {name}.sh"));
            wait_until(|| try_sh(&format!("test -s {name}.json")).status.success());
            stream
        };
        let _streams = [watch(READ, "reader"), watch(CONTROL, "operator")];
        write("read", "");
        daemon.0.signal(Signal::HUP);
        wait_until(|| call(READ, "GetStatus") == "Unauthenticated");
        wait_until(|| sh("ls").contains("reader.ended"));
        sleep(1.0);
        assert!(!sh("ls").contains("operator.ended"));
    });
}

#[test]
fn client_certificates_give_those_rights_over_tls() {
    isolated(|| {
        ["server", "reader", "operator", "stranger"].into_iter().for_each(certificate);
        let address = format!("127.0.0.1:{}", free_port());
        let files = "certificate = 'server.pem'\nkey = 'server.key'\nread_ca = 'reader-ca.pem'\ncontrol_ca = 'operator-ca.pem'";
        write("c.toml", &format!("[listen]\naddress = '{address}'\n{files}"));
        let _daemon = Daemon::start("--config c.toml");
        let calls = |who: &str| {
            let options = format!("-cacert server-ca.pem -cert {who}.pem -key {who}.key");
            ["GetTop", "Resume"].map(|it| grpc_status(&options, &address, it))
        };
        assert_eq!(
            [calls("reader"), calls("operator")],
            [["OK", "PermissionDenied"], ["OK", "OK"]]
        );
        let get = |options: &str, path: &str| {
            http_status(&format!("--cacert server-ca.pem {options} https://{address}/{path}"))
        };
        assert_eq!([get("", "healthz"), get("", "debug/pprof/profile")], ["200", "401"]);
        assert_eq!(get("--cert stranger.pem --key stranger.key", "debug/pprof/profile"), "000");
        assert_eq!(http_status(&format!("http://{address}/healthz")), "000");
    });
}

#[test]
fn no_run_time_address_leaves_the_daemon() {
    isolated(|| {
        let _daemon = Daemon::start("-F 997");
        let programs =
            ["node -e 'for (;;) /a+/.test(Math.random())'", "dd if=/dev/zero of=/dev/null"]
                .map(Running::start);
        sleep(1.0);
        sh("inflight query -o p.pb.gz");
        let all = sh(
            "pprof -raw -symbolize=none p.pb.gz; grpcurl -plaintext unix://$PWD/s inflight.v1.ProfilerService/Query; inflight status --json",
        ) + &sh(&format!("inflight dump --daemon --json {}", programs[0].pid()));
        assert!(all.contains("libc") && all.contains("[kernel]") && all.contains("[JavaScript"));
        // Only a build ID is as long.
        let words = all.split(|it: char| !it.is_ascii_hexdigit()).filter(|it| it.len() <= 16);
        let is_address = |it: &u64| (0x5500 << 32..0x8000 << 32).contains(it) || it >> 48 == 0xffff;
        let numbers = words
            .flat_map(|it| [16, 10].map(|radix| u64::from_str_radix(it, radix).ok()))
            .flatten();
        assert_eq!(numbers.filter(is_address).collect::<Vec<_>>(), [0u64; 0]);
    });
}
