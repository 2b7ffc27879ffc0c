//! Every config in `conf/` and in the docs passes `flumen check` with no warning.
//!
//! A block that is only part of an agent is completed: properties by the page's earlier blocks,
//! and YAML by its first key, as a source (`r1`), channel (`c1`), sink (`k1`) or interceptor.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::samples::{copy_of_conf, files_in};
use crate::support::Project;

/// The problems that `check` finds, but for files that only the reader's machine has.
fn problems(project: &Project, files: &[(&str, &str)]) -> Vec<String> {
    let mut command = project.command("check");
    for (name, text) in files {
        project.write(name, text);
        command.args(["-f", name]);
        for reference in text.split("${").skip(1) {
            let name = reference.split('}').next().unwrap().trim_start_matches("env:");
            if !name.contains(':') {
                command.env(name, "a-value-from-outside");
            }
        }
    }
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    let is_problem = |line: &&str| {
        line.contains(": error: ") || (line.contains(": warning: ") && !line.starts_with("frame."))
    };
    let found: Vec<_> = report.lines().filter(is_problem).collect();
    assert!(output.status.success() || !found.is_empty(), "{report}");
    found.into_iter().filter(|line| !line.contains("No such file")).map(str::to_owned).collect()
}

/// The lists and plain components that make whole agents of `fragment`.
fn completion(fragment: &str) -> String {
    let mut agents = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for (key, value) in fragment.lines().filter_map(|line| line.split_once(" = ")) {
        let [agent, list, name, own] = key.splitn(4, '.').collect::<Vec<_>>()[..] else { continue };
        let lists = agents.entry(agent).or_default();
        lists.entry(list).or_default().insert(name);
        if let Some(list) = ["channels", "sinks"].into_iter().find(|list| list.starts_with(own)) {
            lists.entry(list).or_default().extend(value.split(' '));
        }
    }
    let mut text = String::new();
    for (agent, mut lists) in agents {
        lists.entry("channels").or_default().insert("c1");
        for (list, names) in lists {
            text += &format!("{agent}.{list} = {}\n", Vec::from_iter(names.clone()).join(" "));
            let keys: &[_] = match list {
                "sources" => &["type = seq", "channels = c1"],
                "sinks" => &["type = null", "channel = c1"],
                "channels" => &["type = memory"],
                _ => &[],
            };
            for name in names {
                text.extend(keys.iter().map(|key| format!("{agent}.{list}.{name}.{key}\n")));
            }
        }
    }
    text
}

/// `block` in its place in an agent, if it is not one itself.
fn placed(block: &str) -> Option<String> {
    if block.lines().any(|line| line.starts_with("  sources") || line.starts_with("  sinks")) {
        return None;
    }
    let in_its_list = |line: &str| {
        let list = match line.split(':').next().unwrap() {
            _ if line.starts_with([' ', '#']) || line.is_empty() => "",
            "r1" => "sources.",
            "c1" => "channels.",
            "k1" => "sinks.",
            "sources" | "channels" | "sinks" => "",
            "interceptors" => "sources.r1.",
            _ => "sources.r1.interceptors.",
        };
        format!("  {list}{line}\n")
    };
    Some(format!("a1:\n{}", block.lines().map(in_its_list).collect::<String>()))
}

#[test]
fn every_sample_is_valid() {
    let project = copy_of_conf();
    for path in files_in("conf") {
        let (name, text) = (path.file_name().unwrap(), fs::read_to_string(&path).unwrap());
        assert_eq!(problems(&project, &[(name.to_str().unwrap(), &text)]), [""; 0]);
    }
}

#[test]
fn every_config_in_the_docs_is_valid() {
    let (project, mut found, mut checked) = (copy_of_conf(), Vec::new(), 0);
    let frame = completion("a1.sources.r1.type = seq\na1.sinks.k1.type = null");
    for page in files_in("docs").chain(files_in("")) {
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let (text, mut earlier) = (fs::read_to_string(&page).unwrap(), String::new());
        for (format, block) in text.split("```").filter_map(|part| part.split_once('\n')) {
            let is_whole = |block: &str| block.contains(".sources = ");
            let problems = match (format, placed(block)) {
                ("properties", _) if is_whole(block) => problems(&project, &[("a.conf", block)]),
                ("properties", _) if block.starts_with("log4j") => continue,
                ("properties", _) => {
                    let frame = completion(&format!("{earlier}{block}"));
                    let files =
                        [("frame.conf", &*frame), ("earlier.conf", &earlier), ("a.conf", block)];
                    let problems = problems(&project, &files);
                    earlier += block;
                    problems
                }
                ("yaml", None) => problems(&project, &[("a.yaml", block)]),
                ("yaml", Some(yaml)) => {
                    problems(&project, &[("frame.conf", &frame), ("a.yaml", &yaml)])
                }
                _ => continue,
            };
            checked += 1;
            found.extend(problems.iter().map(|problem| format!("{}: {problem}", page.display())));
        }
    }
    assert!(found.is_empty() && checked > 20, "of {checked}:\n{}", found.join("\n"));
}
