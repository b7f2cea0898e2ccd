use super::*;

const MAPPED: &str = "env DOTNET_PerfMapEnabled=1";
const ENTRY: &str = "dotnet;*;coreclr_execute_assembly;*;Work.Main";

/// The test gets the command that compiles the program.
fn dotnet(test: impl FnOnce(&str)) {
    isolated(|| {
        prepare(&["Work.cs"]);
        let steps = steps("Work.Spin", |name, callee| {
            format!(
                "[MethodImpl(MethodImplOptions.NoInlining)] internal static void {name}() {{ {callee}(); calls++; }}\n"
            )
        });
        let source = format!(
            "using System.Runtime.CompilerServices; static class Steps {{ static int calls;\n{steps}}}"
        );
        std::fs::write("Steps.cs", source).unwrap();
        // Each line ends in a version and a folder in brackets.
        let folder = |list: &str| {
            sh(&format!("dotnet {list} | sed -E 's/.*\\b([0-9]+\\.[0-9]+\\.[^ ]+) \\[(.*)\\]/\\2\\/\\1/' | tail -1")).trim().to_owned()
        };
        let (sdk, framework) = (folder("--list-sdks"), folder("--list-runtimes | grep NETCore"));
        let version = framework.rsplit('/').next().unwrap();
        let config = serde_json::json!({ "runtimeOptions": { "framework": { "name": "Microsoft.NETCore.App", "version": version } } });
        std::fs::write("work.runtimeconfig.json", config.to_string()).unwrap();
        let references = ["Runtime", "Private.CoreLib", "Runtime.Numerics"]
            .map(|it| format!("-r:{framework}/System.{it}.dll"))
            .join(" ");
        let compile = format!(
            "dotnet {sdk}/Roslyn/bincore/csc.dll -nologo -o+ -warn:9999 -warnaserror -out:work.dll {references} Work.cs Steps.cs"
        );
        sh(&compile);
        test(&compile);
    });
}

#[test]
fn a_chain_is_exact() {
    dotnet(|_| {
        let command = format!("{MAPPED} dotnet work.dll chain");
        expect_chain_everywhere(
            &command,
            plain,
            &format!("{ENTRY};{}", chain_of("Steps.")),
            "Work.Spin",
        );
    });
}

#[test]
fn a_method_is_one_function_in_all_tiers_and_diff_tells_them_apart() {
    dotnet(|_| {
        record_for(1.5, &format!("{MAPPED} DOTNET_TC_CallCounting=0 dotnet work.dll chain"));
        sh("mv out.pb.gz cold.pb.gz");
        record_for(2.0, &format!("{MAPPED} dotnet work.dll chain"));
        assert_eq!(rows("function").iter().filter(|it| it.contains("Work.Spin")).count(), 1);
        let changes = sh("inflight diff out.pb.gz cold.pb.gz --by tier");
        for (sign, tier) in [('+', "  Work.Spin [.NET tier 0]"), ('-', "  Work.Spin [.NET tier 1]")]
        {
            let is_it = |line: &str| {
                line.trim().starts_with(sign) && line.ends_with(tier) && !line.contains('~')
            };
            assert!(changes.lines().any(is_it), "{changes}");
        }

        let profile = record_for(2.0, &format!("{MAPPED} dotnet work.dll library"));
        expect_whole(98.0, &profile);
        let square = "System.Numerics.BigIntegerCalculator.Square";
        expect_rows(
            "tier",
            &[&format!("{square} [.NET ReadyToRun]"), &format!("{square} [.NET tier 1]")],
        );
    });
}

#[test]
fn without_its_map_it_says_what_it_needs() {
    dotnet(|_| {
        let output = try_sh("inflight record -d 2 -o - -- dotnet work.dll chain");
        assert!(
            stderr(&output)
                .contains("(dotnet) has no frames of .NET: it needs DOTNET_PerfMapEnabled=1")
        );
        let profile = Folded::parse(&stdout(&output)).only("*;[anonymous code]_[j];*");
        profile.expect(90.0, &["dotnet;[no .NET frames];*;coreclr_execute_assembly;*"]);
    });
}

#[test]
fn the_compiler_is_whole() {
    dotnet(|compile| {
        let profile = record(&format!("-- {MAPPED} {compile}"));
        expect_whole(98.0, &profile);
        assert!(profile.count("*;Microsoft.CodeAnalysis.CommonCompiler.RunCore_[j];*") > 100);
    });
}
