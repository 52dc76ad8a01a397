//! Tables as people have them.

#![allow(clippy::unwrap_used, reason = "in a test it is an assertion")]

use wattmesh_import::{Action, Import, Report};
use wattmesh_topology::{Content, Element, Kind, Snapshot, Value};

const VERTICES: &str = "id,kind,name,vn_kv,x,y
grid,source,,,,
a,bus,Süd,10.5,1.5,2
b,bus,\"Mill, old\",10.5,2.5,2
t,transformer,,,,
c,bus,,0.4,3,2
";
const EDGES: &str = "id,from,to,length_km
feed,grid,a,0.25
ab,a,b,1.75
bt,b,t,0.01
tc,t,c,0.02
";
const BUSES: (&str, &str) = ("bus", "index,name,vn_kv\n0,North,20\n1,South,20\n2,South,20\n");

type Saving<'a> = &'a dyn Fn(&str) -> Vec<u8>;

fn import_with(fills: &[&str], files: &[(&str, impl AsRef<[u8]>)]) -> Result<(Snapshot, Report), String> {
    let mut import = Import::new(fills.iter().map(|fill| fill.parse().unwrap()).collect(), None);
    let read =
        files.iter().try_for_each(|(name, text)| import.bytes(name, &format!("{name}.csv"), text.as_ref()));
    match read.and_then(|()| import.finish(|| Ok(Vec::new()))).map_err(|error| format!("{error:#}"))? {
        (Content::Snapshot(snapshot), report) => Ok((snapshot, report)),
        (Content::Edit(_), _) => Err("it is an edit".into()),
    }
}

#[track_caller]
fn import(files: &[(&str, &str)]) -> (Snapshot, Report) {
    import_with(&[], files).unwrap()
}

#[track_caller]
fn element<'a>(grid: &'a Snapshot, id: &str) -> &'a Element {
    grid.vertices.iter().chain(&grid.edges).find(|element| element.id == id).unwrap()
}

#[track_caller]
fn attribute(grid: &Snapshot, id: &str, name: &str) -> String {
    element(grid, id).attributes.get(name).map(Value::to_string).unwrap_or_default()
}

#[track_caller]
fn ends<'a>(grid: &'a Snapshot, id: &str) -> [&'a str; 2] {
    let Element { from, to, .. } = element(grid, id);
    [from, to].map(|end| end.as_deref().unwrap())
}

#[test]
fn a_table_means_the_same_however_it_was_saved() {
    let (plain, report) = import(&[("v", VERTICES), ("e", EDGES)]);
    assert!(report.notes.is_empty() && report.repairs.is_empty(), "{report:?}");
    assert_eq!((attribute(&plain, "a", "coordinates"), ends(&plain, "ab")), ("[1.5,2.0]".into(), ["a", "b"]));
    let continental = |text: &str| text.replace(',', ";").replace('.', ",").replace("Mill; ", "Mill, ");
    let savings: [Saving<'_>; 9] = [
        &|text| continental(text).into(),
        &|text| text.replace("10.5", "10.5 kV").replace("1.75", "1.75km").into(),
        &|text| {
            format!("\u{feff}sep=;\r\nNorth grid;2027\r\n\r\n{}", continental(text).replace('\n', ";;\r\n"))
                .into()
        },
        &|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        &|text| text.chars().map(|c| c as u8).collect(),
        &|text| text.replace(',', "\t").replace("Mill\t", "Mill,").replace('\n', "\r").into(),
        &|text| {
            text.replace("id,from,to,length_km", "ID, From Bus, ToBus, Length (km)")
                .replace("bus", "BUS")
                .into()
        },
        &|text| {
            text.replace("kind", "class").replace("Mill, old", "Mill,\nold").replace("class", "Kind").into()
        },
        &|text| format!("{text},,,\n# checked\nTotal,,,2.03\n").into(),
    ];
    for (number, save) in savings.iter().enumerate() {
        let found = import_with(&[], &[("e", save(EDGES)), ("v", save(VERTICES))]);
        assert_eq!(found.map(|(grid, _)| grid).as_ref(), Ok(&plain), "saving {number}");
    }
}

#[test]
fn tables_that_number_their_rows_and_mix_their_kinds_are_joined() {
    let (grid, _) = import(&[
        ("nodes", "node_id,type,meter\n1,source,\n2,Busbar,main\n3,bus,\n"),
        ("branches", "id,type,source,target,status,serial\n1,cable,1,2,planned,007\n2,Breaker,2,3,OPEN,\n"),
        ("loads", "id,bus,wkt\n1,3,POINT (4.5 52)\n"),
        ("spare", "from,to\n3,1\n"),
    ]);
    assert_eq!([ends(&grid, "line-1"), ends(&grid, "3--1")], [["1", "2"], ["3", "1"]]);
    assert_eq!([ends(&grid, "switch-2.to"), ends(&grid, "load-1.bus")], [["3", "switch-2"], ["3", "load-1"]]);
    let found =
        [("switch-2", "closed"), ("line-1", "serial"), ("line-1", "status"), ("load-1", "coordinates")];
    assert_eq!(
        found.map(|(id, name)| attribute(&grid, id, name)),
        ["false", "\"007\"", "\"planned\"", "[4.5,52.0]"]
    );
    assert_eq!((element(&grid, "1").kind, &*grid.meters.unwrap()["main"]), (Kind::Source, "2"));
}

#[test]
fn pandapowers_switches_stand_in_their_lines_and_meters_find_their_vertices() {
    let (grid, report) = import(&[
        ("Switch (1)", ",bus,element,et,closed\n0,1,0,l,True\n1,1,0.0,l,False\n2,1,2,b,1\n"),
        BUSES,
        ("export", "index,from_bus,to_bus\n0,0,1\n"),
        ("town_loads", "index,bus\n4,2\n"),
        ("bus_geodata", ",x,y\n1,3,4\n"),
        ("map", "meter,load\nflat-1,4\nflat-1,4\n"),
        ("meters", "id,bus\nhead,North\ntail,2\n"),
    ]);
    let chain = ["line-0", "switch-0.bus", "switch-1.bus", "switch-2.element"].map(|id| ends(&grid, id));
    assert_eq!(
        chain,
        [["bus-0", "switch-0"], ["switch-1", "switch-0"], ["bus-1", "switch-1"], ["bus-2", "switch-2"]]
    );
    assert_eq!(attribute(&grid, "bus-1", "coordinates"), "[3.0,4.0]");
    assert_eq!(Vec::from_iter(grid.meters.unwrap().into_values()), ["load-4", "bus-0", "bus-2"]);
    assert!(report.count(Action::Duplicate) == 1 && report.notes[0].contains("no source"), "{report:?}");
}

#[test]
fn each_repair_is_reported_and_keeps_the_original() {
    let vertices = format!(
        "{}c,bus,,,3,2\nd,bus,,,,\na,bus,Süd,11,1.5,2\n",
        VERTICES.replace("0.4", "").replace("old\",10.5", "old\",ten")
    );
    let edges = format!("{}cd,c,d,-3\nab,b,a,\ndd,d,d,1\n", EDGES.replace("1.75", ""));
    let files = [("v", vertices), ("e", edges)];
    let (grid, report) = import_with(&[], &files).unwrap();
    let counts =
        [Action::Duplicate, Action::Filled, Action::Unfilled, Action::Implausible].map(|it| report.count(it));
    assert_eq!(counts, [3, 2, 2, 3], "{report:#?}");
    for (id, name, value) in [
        ("a", "vn_kv", "10.5"),
        ("a", "duplicate.vn_kv", "11.0"),
        ("b", "vn_kv", "10.5"),
        ("b", "original.vn_kv", "\"ten\""),
        ("b", "filled.vn_kv", "\"from its neighbours\""),
        // The only known voltage is on the transformer's other side.
        ("c", "vn_kv", ""),
        ("ab", "length_km", "0.01"),
        ("cd", "length_km", "-3.0"),
        ("cd", "implausible.length_km", "\"is -3, and not from 0.000001 to 3000\""),
        ("dd", "implausible.ends", "\"are one vertex\""),
    ] {
        assert_eq!(attribute(&grid, id, name), value, "{id} {name}");
    }
    let told = "v.csv, line 4: \"b\": its vn_kv was \"ten\", and is now 10.5, from its neighbours";
    assert!(report.repairs.iter().any(|repair| repair.to_string() == told), "{report:#?}");
    let (grid, report) = import_with(&["vn_kv=0.4"], &files).unwrap();
    assert_eq!([attribute(&grid, "b", "vn_kv"), attribute(&grid, "d", "vn_kv")], ["10.5", "0.4"]);
    assert_eq!(report.count(Action::Unfilled), 0);
    assert!(import_with(&["colour"], &files).unwrap_err().contains("nothing to fill"));
}

#[test]
fn what_would_make_a_wrong_grid_is_refused_with_its_row() {
    for (name, text, cause) in [
        ("line", "index,from_bus,to_bus\n0,0,1\n\n1,1,9\n", "line.csv, line 4: \"line-1\" ends at \"bus-9\""),
        ("line", "index,from_bus,to_bus\n0,0,\n", "line 2: its to_bus is \"\""),
        ("line", "index,from_bus,to_bus\n0,0,1\n0,0,2\n", "line 3: line.csv, line 2 has the same id"),
        ("line", "index,from_bus,to_bus,in_service\n0,0,1,maybe\n", "line 2: its in_service is \"maybe\""),
        ("line", "index,from_bus,to_bus\n0,0,1,5\n", "line 2: it has 4 cells"),
        ("line", "index,from_bus,to_bus,name\n0,0,1,\"a\n1,1,2,b\n", "line 2: a quote is never closed"),
        ("line", "index,from_bus,too_bus\n0,0,1\n", "no column named to_bus"),
        ("line", "index,form_bus,to_bus\n0,0,1\n", "no column named from_bus"),
        ("line", "index,from_bus,to_bus,in_service\n0,0,1,True\n1,1,2", "line 3: it is shorter"),
        ("load", "index,bus\n0,7\n", "load.csv, line 2: \"load-0.bus\" ends at \"bus-7\""),
        ("switch", "index,bus,element,et\n0,0,3,l\n", "\"line-3\", which does not exist"),
        ("things", "index,bus\n0,1\n", "do not say what it holds"),
        ("v", "id,kind\nx,pump\n", "line 2: its kind \"pump\" is not one of"),
        ("v", "id,kv,KV\nx,1,2\n", "two columns named kv"),
        ("m", "meter,bus\nm,South\n", "several vertices are named"),
        ("m", "meter,bus\nm,0\nm,1\n", "line 3: meter \"m\" is at \"bus-1\", but m.csv, line 2"),
        ("m", "time,value\n1,2\n", "has no header"),
        ("net", "{\"type\": \"FeatureCollection\"}", "neither of pandapower"),
    ] {
        let error = import_with(&[], &[BUSES, (name, text)]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(import_with(&[], &[("e", EDGES)]).unwrap_err().contains("give the table of vertices too"));
    assert!(import_with(&[], &[("v", "id,kind\n")]).unwrap_err().contains("no row"));
}

#[test]
fn mangled_tables_give_a_sound_grid_or_an_error() {
    let switches = "index,bus,element,et\n0,1,0,l\n1,0,0,t\n2,1,2,b\n";
    let files = [
        BUSES,
        ("v", VERTICES),
        ("e", EDGES),
        ("switch", switches),
        ("line", "index,from_bus,to_bus,geo\n0,0,1,\"[[1,2],[3,4]]\"\n"),
        ("trafo", "index,hv_bus,lv_bus\n0,0,2\n"),
    ];
    let mut accepted = 0;
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut files = files.map(|(name, text)| (name, text.as_bytes().to_vec()));
        let text = &mut files[random.usize(..6)].1;
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text.splice(at..at + random.usize(..2), random.choice(*b",;\"\n\r0129.-e \0\xfft"));
        }
        if let Ok((grid, _)) = import_with(&[], &files) {
            assert_eq!(grid.check(), Ok(()), "seed {seed}");
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}

const TWO_BUSES: (&str, &str) = ("buses", "id\n1\n2\n");

#[test]
fn a_table_of_loads_may_name_their_meters() {
    let (grid, _) = import(&[TWO_BUSES, ("loads", "load_id,bus,meter,p_kw\n1,2,m1,3\n")]);
    assert_eq!(grid.meters.as_ref().unwrap()["m1"], "load-1");
    assert_eq!(ends(&grid, "load-1.bus"), ["2", "load-1"]);
}

#[test]
fn columns_that_a_user_has_added_to_pandapowers_switches_are_only_attributes() {
    let switches = ("switch", "index,bus,element,et,from_bus,to_bus\n0,0,0,l,0,1\n");
    let (grid, _) = import(&[BUSES, ("line", "index,from_bus,to_bus\n0,0,1\n"), switches]);
    let chain = ["switch-0.bus", "line-0"].map(|id| ends(&grid, id));
    assert_eq!(chain, [["bus-0", "switch-0"], ["switch-0", "bus-1"]]);
    assert_eq!(attribute(&grid, "switch-0", "to_bus"), "1.0");
}

#[test]
fn a_switch_whose_state_cannot_be_read_is_refused() {
    let error =
        import_with(&[], &[TWO_BUSES, ("switches", "id,from,to,state\ns,1,2,tripped\n")]).unwrap_err();
    assert!(error.contains("its state is \"tripped\"; use open or closed"), "{error}");
}

#[test]
fn what_would_hang_loose_is_joined_refused_or_told_of() {
    let (grid, _) = import(&[TWO_BUSES, ("transformers", "id,bus1,bus2\nt,1,2\n")]);
    assert_eq!([ends(&grid, "t.from"), ends(&grid, "t.to")], [["1", "t"], ["2", "t"]]);
    let error = import_with(&[], &[TWO_BUSES, ("transformers", "id,hv_bus,lv_bus\nt,1,\n")]).unwrap_err();
    assert!(error.contains("only one of its ends"), "{error}");
    let (_, report) = import(&[TWO_BUSES, ("loads", "id,bus,p_kw\nh,,3\n")]);
    assert!(format!("{report:?}").contains("it names no bus"), "{report:?}");
}
