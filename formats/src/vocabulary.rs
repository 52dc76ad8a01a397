//! What columns, months and days are called, in lower case and without accents.
//!
//! The languages are English, Dutch, German, French, Italian, Spanish, Portuguese and the Nordic ones. A name
//! is a hint only: times and values are found by what the cells hold.

// Whole names, with their words joined. The better one comes first.

pub const TIME: &[&str] = &[
    "timestamp", "datetime", "time", "ts", "tstp", "date", "epoch", "unixtime", "zeitstempel", "zeitpunkt",
    "horodate", "horodatage", "datumtijd", "datum", "fecha",
];
pub const DATE: &[&str] = &["date", "day", "datum", "tag", "dag", "jour", "data", "giorno", "fecha", "dia", "dato"];
pub const METER: &[&str] = &[
    "meter", "meterid", "metername", "meternumber", "meterserial", "lclid", "mpan", "mprn", "nmi", "icp",
    "esiid", "ean", "eancode", "cups", "pod", "pdl", "prm", "cpe", "meteringpoint", "meternummer", "zahlpunkt",
    "zaehlpunkt", "zahlernummer", "zaehlernummer", "malepunkt", "malepunktid", "malepunktsid", "anlaggningsid",
    "device", "deviceid", "devicename", "entityid", "sensor", "sensorid", "serial", "serialnumber",
    "meterserialnumber", "id",
];
/// These name the meter if they hold text, and what was used there if they hold numbers.
pub const PLACE: &[&str] = &[
    "household", "house", "apartment", "building", "site", "customer", "location", "name", "zahler", "zaehler",
    "compteur", "contatore", "contador", "matare", "maler", "mittari",
];
pub const CHANNEL: &[&str] = &[
    "channel", "register", "metric", "field", "measurement", "parameter", "sensor", "readtype", "obis",
    "obiscode", "obiskennzahl", "registercode", "kanal", "kanaal", "canal", "canale", "registre", "registro",
    "telwerk", "zahlwerk",
];
pub const UNIT: &[&str] = &[
    "unit", "units", "uom", "unitofmeasurement", "unitofmeasure", "usageunit", "eenheid", "einheit", "masseinheit",
    "unite", "unita", "unitadimisura", "unidad", "unidade", "enhet", "enhed", "maleenhed", "yksikko", "yksikkotyyppi",
];
pub const VALUE: &[&str] = &["value", "val", "reading", "state"];
pub const FLAGS: &[&str] = &["flags"];
pub const NEVER_VALUES: &[&str] = &[
    "", "index", "unnamed0", "row", "seq", "note", "notes", "comment", "comments", "remarks", "quality", "status",
    "qualitat", "qualite", "kwaliteit", "kvalitet", "laatu", "statut", "stato", "estado", "tuotteentyyppi",
];
/// The first cell of a line that sums up the others.
pub const SUMMARY: &[&str] = &[
    "total", "totals", "subtotal", "grand", "sum", "average", "mean", "min", "max", "minimum", "maximum", "totaal",
    "gemiddelde", "summe", "gesamt", "gesamtsumme", "mittelwert", "durchschnitt", "somme", "moyenne", "totale",
    "media", "suma", "summa", "totalt", "yhteensa",
];

// Words within a name. One that starts with `*` may be part of a compound.

pub const TIME_WORDS: &[&str] = &[
    "timestamp", "datetime", "time", "ts", "date", "epoch", "start", "end", "at", "utc", "day", "from", "*datum",
    "*zeit", "*tijd", "*horodat", "heure", "jour", "data", "giorno", "ora", "fecha", "hora", "dia", "dato", "tid",
    "*tidspunkt", "*tidpunkt", "*aika", "von", "van", "fra", "fran", "periode",
];
pub const END_WORDS: &[&str] = &[
    "end", "ending", "to", "until", "stop", "tot", "*eind", "bis", "ende", "*endzeit", "*enddat", "*endtime", "fin",
    "au", "fine", "al", "hasta", "fim", "til", "till", "*slut", "*loppu",
];
/// When a line was written, rather than what it is of.
pub const RECORD_WORDS: &[&str] = &["created", "updated", "modified", "revision", "exported", "loaded", "received"];
pub const HOUR_WORDS: &[&str] = &[
    "hour", "hr", "h", "he", "time", "uur", "tijd", "stunde", "uhrzeit", "zeit", "heure", "ora", "hora", "timme",
    "tid", "klokkeslett", "tunti",
];
pub const PERIOD_WORDS: &[&str] = &[
    "period", "interval", "slot", "hh", "quarter", "periode", "periodo", "intervall", "kwartier", "quarto", "cuarto",
];
pub const ID_WORDS: &[&str] = &["id", "identifier", "identifiant", "tunnus"];
/// Such a column holds numbers that measure nothing, unless it states a unit.
pub const CODE_WORDS: &[&str] = &[
    "account", "serial", "code", "zip", "postcode", "number", "*nummer", "nr", "numero", "codice", "codigo",
    "matricola",
];
/// Of several columns of numbers, the one that a unit or channel column is about.
pub const USE_WORDS: &[&str] = &[
    "value", "usage", "consumption", "quantity", "volume", "waarde", "verbruik", "wert", "messwert", "verbrauch",
    "menge", "valeur", "consommation", "valore", "consumo", "valor", "varde", "forbrukning", "verdi", "forbruk",
    "volum", "mangde", "forbrug", "maara", "kulutus",
];
/// A column of text that may tell registers apart.
pub const SORT_WORDS: &[&str] = &[
    "type", "direction", "flow", "register", "suffix", "description", "*richting", "*richtung", "typ", "art", "sens",
    "tipo", "*retning", "*riktning", "tyyppi",
];
pub const COUNTER_WORDS: &[&str] = &[
    "total", "cumulative", "counter", "accumulated", "lifetime", "register", "index", "*meterstand", "*tellerstand",
    "*zahlerstand", "*zaehlerstand", "*malerstand", "*matarstallning", "*mittarilukema", "*kumul", "*cumul", "*acumul",
];

/// A unit's symbol, its other spellings, and the channel that it stands for by itself.
pub const UNITS: &[(&str, &[&str], &str)] = &[
    ("W", &["watt", "watts"], "power"),
    ("kW", &["kilowatt", "kilowatts"], "power"),
    ("MW", &[], "power"),
    ("mW", &[], "power"),
    ("Wh", &["watthours"], "energy"),
    ("kWh", &["kilowatthours", "kilowatthour"], "energy"),
    ("MWh", &[], "energy"),
    ("mWh", &[], "energy"),
    ("MJ", &[], "energy"),
    ("GJ", &[], "energy"),
    ("therm", &["therms"], "energy"),
    ("VA", &[], "apparent_power"),
    ("kVA", &[], "apparent_power"),
    ("VAh", &[], "apparent_energy"),
    ("kVAh", &[], "apparent_energy"),
    ("var", &[], "reactive_power"),
    ("kvar", &[], "reactive_power"),
    ("varh", &[], "reactive_energy"),
    ("kvarh", &[], "reactive_energy"),
    ("Mvarh", &[], "reactive_energy"),
    ("V", &["volt", "volts"], "voltage"),
    ("kV", &[], "voltage"),
    ("A", &["amp", "amps"], "current"),
    ("mA", &[], "current"),
    ("Hz", &[], "frequency"),
    ("°C", &["c", "degc", "celsius"], "temperature"),
    ("°F", &["f", "degf", "fahrenheit"], "temperature"),
    ("%", &["pct", "percent"], "value"),
    ("m³", &["m3"], "volume"),
    ("Sm³", &["sm3", "smc"], "volume"),
    ("L", &["liter", "liters", "litre", "litres"], "volume"),
    ("gal", &["gallons"], "volume"),
    ("CCF", &[], "volume"),
    ("€", &["eur", "euro"], "cost"),
    ("£", &["gbp"], "cost"),
    ("$", &["usd", "aud"], "cost"),
    ("kr", &["sek", "nok", "dkk"], "cost"),
];

/// Any start of three letters or more will do, except `jui`. The first month that has it is meant.
pub const MONTHS: [&[&str]; 12] = [
    &["january", "januari", "janner", "janvier", "gennaio", "enero", "janeiro", "tammikuuta"],
    &["february", "februari", "fevrier", "febbraio", "febrero", "fevereiro", "helmikuuta"],
    &["march", "maart", "mrt", "marz", "maerz", "mrz", "mars", "marzo", "marco", "marts", "maaliskuuta"],
    &["april", "avril", "aprile", "abril", "huhtikuuta"],
    &["may", "mei", "mai", "maggio", "mayo", "maio", "maj", "toukokuuta"],
    &["june", "juni", "juin", "giugno", "junio", "junho", "kesakuuta"],
    &["july", "juli", "juillet", "luglio", "julio", "julho", "heinakuuta"],
    &["august", "augustus", "augusti", "aout", "agosto", "elokuuta"],
    &["september", "septembre", "settembre", "septiembre", "setembro", "syyskuuta"],
    &["october", "oktober", "octobre", "ottobre", "octubre", "outubro", "lokakuuta"],
    &["november", "novembre", "noviembre", "novembro", "marraskuuta"],
    &["december", "dezember", "decembre", "dicembre", "diciembre", "dezembro", "desember", "joulukuuta"],
];
/// Any start of two letters or more will do.
pub const WEEKDAYS: &[&str] = &[
    "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday",
    "maandag", "dinsdag", "woensdag", "donderdag", "vrijdag", "zaterdag", "zondag",
    "montag", "dienstag", "mittwoch", "donnerstag", "freitag", "samstag", "sonntag",
    "lundi", "mardi", "mercredi", "jeudi", "vendredi", "samedi", "dimanche",
    "lunedi", "martedi", "mercoledi", "giovedi", "venerdi", "sabato", "domenica",
    "lunes", "martes", "miercoles", "jueves", "viernes", "sabado", "domingo",
    "mandag", "tisdag", "tirsdag", "onsdag", "torsdag", "fredag", "lordag", "sondag",
];
/// With their minutes east of UTC.
pub const ZONES: &[(&str, i64)] = &[
    ("z", 0), ("utc", 0), ("gmt", 0), ("wet", 0), ("west", 60), ("bst", 60), ("cet", 60), ("cest", 120), ("mez", 60),
    ("mesz", 120), ("eet", 120), ("eest", 180), ("est", -300), ("edt", -240), ("cst", -360), ("cdt", -300),
    ("mst", -420), ("mdt", -360), ("pst", -480), ("pdt", -420), ("awst", 480), ("acst", 570), ("acdt", 630),
    ("aest", 600), ("aedt", 660), ("nzst", 720), ("nzdt", 780),
];
