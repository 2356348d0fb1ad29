//! Interrupted writes recover. Anything else is refused by name, or has touched nothing that is needed.

use super::{
    super::log::{BLOCK, SECTOR},
    *,
};

/// A store with every kind of file, and with new batches over stale ones in its log.
struct Sample {
    folder: TempDir,
    store: EmbeddedStore,
    model: Model,
}

impl Sample {
    fn new(seed: u64) -> Self {
        let (folder, mut model, mut rng) = (TempDir::new().unwrap(), Model::default(), Rng::with_seed(seed));
        let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
        model.write(&mut store, (1..200).map(settled).chain([branch(-7, seed, 270_000)]).collect());
        (0..40).for_each(|_| model.step(&mut store, &mut rng, 5000));
        model.write(&mut store, vec![branch(-7, 1, 10)]);
        store.checkpoint(None).unwrap();
        (0..20).for_each(|_| model.step(&mut store, &mut rng, 5000));
        Self { folder, store, model }
    }

    fn files(&self) -> Files {
        files(self.folder.path())
    }

    /// The model and the files before `batch`, and then after it.
    fn around(mut self, batch: Vec<Record>) -> [(Model, Files); 2] {
        let before = (self.model.clone(), self.files());
        self.model.write(&mut self.store, batch);
        [before, (self.model.clone(), self.files())]
    }
}

/// From the first byte that differs to the last.
fn changed(old: &[u8], new: &[u8]) -> std::ops::Range<usize> {
    let differs = |at: &usize| old[*at] != new[*at];
    (0..old.len()).find(differs).unwrap()..(0..old.len()).rfind(differs).unwrap() + 1
}

/// Requires that `files` hold `model`, take a shorter write than the interrupted one, and keep it.
#[track_caller]
fn assert_recovers(files: &Files, model: &Model) {
    let (folder, mut model) = (lay_out(files), model.clone());
    for tx in [-20, -21] {
        let mut store = EmbeddedStore::open(folder.path(), 0).unwrap();
        assert!(model.matches(&mut store).unwrap());
        assert!(store.log.replay(|_| Ok(())).unwrap().is_empty(), "spoilt sectors were left");
        model.write(&mut store, vec![branch(tx, 0, 10)]);
    }
}

#[track_caller]
fn refusal(files: &Files) -> String {
    let folder = lay_out(files);
    let error = EmbeddedStore::open(folder.path(), 0).err().expect("it started");
    assert!(super::files(folder.path()) == *files, "a refused store was changed");
    error.to_string().replace(&format!("{}/", folder.path().display()), "")
}

#[test]
fn a_write_cut_at_any_byte_is_dropped_whole() {
    let data_dir = TempDir::new().unwrap();
    let folder = Folder::create(data_dir.path().into()).unwrap();
    let open = || Log::open(&folder, 9, 1, log::FIRST_BLOCKS).unwrap();
    let read = || folder.open("log").unwrap().read_all().unwrap();
    let batches = [vec![1; 700], vec![], vec![3; 4500]];
    Log::create(&folder, 9).unwrap();
    let mut log = open();
    assert!(log.append(&batches[0]).unwrap() && log.append(&batches[1]).unwrap());
    let old = read();
    assert!(log.append(&batches[2]).unwrap());
    let (new, file) = (read(), folder.open("log").unwrap());
    let span = changed(&old, &new);
    for cut in span.start..=span.end {
        file.write_at(0, &[&new[..cut], &old[cut..]].concat()).unwrap();
        let mut found = Vec::new();
        let replayed = open().replay(|batch| {
            found.push(batch.to_vec());
            Ok(())
        });
        assert!(replayed.is_ok() && found == batches[..2 + usize::from(cut == span.end)], "cut at {cut}");
    }
}

#[test]
fn a_store_recovers_whichever_sectors_of_its_last_write_arrived() {
    let [(model, before), (_, after)] = Sample::new(1).around(vec![settled(-7), branch(-8, 0, 3 * BLOCK)]);
    let (span, mut rng) = (changed(&before["log"], &after["log"]), Rng::with_seed(1));
    for trial in 0..40 {
        let mut torn = after.clone();
        let log = torn.get_mut("log").unwrap();
        // The first trials leave the sectors in order, and the others let the disk choose.
        let cut = rng.usize(span.clone());
        for sector in (span.start / SECTOR..span.end.div_ceil(SECTOR)).map(|sector| sector * SECTOR) {
            let lost = if trial < 10 { sector > cut } else { rng.bool() };
            if lost {
                log[sector..][..SECTOR].copy_from_slice(&before["log"][sector..][..SECTOR]);
            }
        }
        log[cut] = !after["log"][cut];
        if trial % 4 == 0 {
            rng.fill(&mut log[cut / BLOCK * BLOCK..][..BLOCK]);
        }
        assert_recovers(&torn, &model);
    }
}

#[test]
fn a_checkpoint_interrupted_at_any_step_recovers() {
    let [(old_model, old), (new_model, new)] =
        Sample::new(2).around(vec![settled(-7), branch(-8, 0, 300_000)]);
    let (old_log, new_log) = (&old["log"], &new["log"]);
    let mut steps = vec![("log", [old_log, &new_log[old_log.len()..][..5000]].concat())];
    for (name, bytes) in new.iter().filter(|(name, _)| !old.contains_key(*name)) {
        steps.extend([0, bytes.len() / 2, bytes.len()].map(|len| (name.as_str(), bytes[..len].to_vec())));
    }
    assert_eq!(steps.len(), 7, "a run and a spill are written");
    steps.push(("log", [&new_log[..3], &old_log[3..]].concat()));
    steps.push(("log", new_log.clone()));
    steps.extend(
        [0, 30, new["checkpoint"].len()].map(|len| ("checkpoint.new", new["checkpoint"][..len].to_vec())),
    );
    let mut state = old.clone();
    for (name, bytes) in steps {
        state.insert(name.into(), bytes);
        assert_recovers(&state, &old_model);
    }
    let checkpoint = state.remove("checkpoint.new").unwrap();
    state.insert("checkpoint".into(), checkpoint);
    assert_recovers(&state, &new_model);
    let folder = lay_out(&state);
    EmbeddedStore::open(folder.path(), 0).unwrap();
    assert!(files(folder.path()).keys().eq(new.keys()), "files that nothing names were left");
}

#[test]
fn an_interrupted_first_start_leaves_no_store() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("store.new")).unwrap();
    fs::write(folder.path().join("store.new/log"), [7; 100]).unwrap();
    assert_eq!(EmbeddedStore::open(folder.path(), 0).unwrap().load().unwrap(), []);
}

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    // Most of the log is stale or blank, so half the damage goes to its start.
    let reach = if rng.bool() { bytes.len().min(24 * BLOCK) } else { bytes.len() };
    let (at, unit) = (rng.usize(..reach), rng.choice([1, SECTOR, BLOCK]).unwrap());
    let start = at / unit * unit;
    let span = start..bytes.len().min(start + unit * rng.choice([1, 1, 2, 5, 100]).unwrap());
    match rng.u8(..6) {
        0 | 1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes[span].fill(0),
        3 => rng.fill(&mut bytes[span]),
        4 => bytes.truncate(start),
        _ => {
            let to = rng.usize(..=bytes.len() - span.len()) / unit * unit;
            bytes.copy_within(span, to);
        }
    }
}

#[test]
fn random_damage_is_named_or_harmless() {
    let mut refused = 0;
    for seed in 0..4 {
        let (mut sample, mut rng) = (Sample::new(seed), Rng::with_seed(seed));
        if seed % 2 == 0 { sample.store.close() } else { sample.store.expire(0, 1000) }.unwrap();
        let sound = sample.files();
        for trial in 0..150 {
            let name = if rng.bool() { "log" } else { rng.choice(sound.keys()).unwrap() };
            let mut files = sound.clone();
            damage(files.get_mut(name).unwrap(), &mut rng);
            let folder = lay_out(&files);
            match EmbeddedStore::open(folder.path(), 0).and_then(|mut store| sample.model.matches(&mut store))
            {
                Ok(same) => {
                    assert!(same, "seed {seed}, trial {trial}: damage to {name} changed the contents")
                }
                Err(StoreError::Damaged(cause)) if cause.contains(&format!("store/{name} ")) => refused += 1,
                Err(other) => panic!("seed {seed}, trial {trial}: damage to {name} gave: {other}"),
            }
        }
    }
    assert!(refused > 300, "only {refused} were refused");
}

#[test]
fn losing_any_write_but_the_last_is_refused() {
    let mut sample = Sample::new(3);
    sample.store.checkpoint(None).unwrap();
    let stale = sample.files();
    (1..=6).for_each(|tx| sample.model.write(&mut sample.store, vec![branch(-tx, 0, 10)]));
    let sound = sample.files();
    for block in 1..6 {
        let (one, to_the_end) = (block * BLOCK..(block + 1) * BLOCK, block * BLOCK..7 * BLOCK);
        let zeros = vec![0; 7 * BLOCK];
        for (span, source) in [(one.clone(), &zeros), (one, &stale["log"]), (to_the_end, &zeros)] {
            let mut files = sound.clone();
            files.get_mut("log").unwrap()[span.clone()].copy_from_slice(&source[span]);
            assert!(refusal(&files).starts_with("it is damaged: store/log "));
        }
    }
}

#[test]
fn a_missing_emptied_or_foreign_file_is_refused() {
    let (sound, other) = (Sample::new(4).files(), Sample::new(5).files());
    assert!(["open-", "outcomes-"].iter().all(|kind| sound.keys().any(|name| name.starts_with(kind))));
    for (name, bytes) in &sound {
        let kind = name.split('-').next().unwrap();
        let twins =
            other.iter().filter(|(name, _)| name.starts_with(kind)).map(|(_, twin)| Some(twin.clone()));
        for stand_in in twins.chain([None, Some(vec![]), Some(vec![b'x'; bytes.len()])]) {
            // Another store's checkpoint is sound in itself, and names files that are not here.
            let is_twin = name == "checkpoint" && stand_in.as_ref() == Some(&other[name]);
            let mut files = sound.clone();
            files.remove(name);
            files.extend(stand_in.map(|bytes| (name.clone(), bytes)));
            let (cause, named) = (refusal(&files), if is_twin { "outcomes-" } else { name });
            assert!(cause.starts_with(&format!("it is damaged: store/{named}")), "{cause}");
        }
    }
    assert_eq!(refusal(&Files::new()), "it is damaged: store/checkpoint is missing");
}

#[test]
fn files_of_different_ages_are_refused() {
    let mut sample = Sample::new(5);
    let old = sample.files();
    sample.store.checkpoint(None).unwrap();
    sample.model.write(&mut sample.store, vec![settled(-7)]);
    for (name, age) in [("log", "older"), ("checkpoint", "newer")] {
        let mut files = sample.files();
        files.insert(name.into(), old[name].clone());
        assert_eq!(
            refusal(&files),
            format!("it is damaged: store/log is {age} than the checkpoint beside it")
        );
    }
}

#[test]
fn a_checkpoint_with_impossible_numbers_is_refused() {
    let changes: [fn(&mut Checkpoint); 6] = [
        |it| it.epoch = 0,
        |it| it.epoch = u64::MAX,
        |it| it.log_blocks = 0,
        |it| it.log_blocks += 1,
        |it| it.log_blocks = 1 << 31,
        |it| it.runs[0].bytes *= 2,
    ];
    let sound = Sample::new(6).files();
    for change in changes {
        let data_dir = lay_out(&sound);
        let folder = Folder::create(data_dir.path().join("store")).unwrap();
        let mut checkpoint = Checkpoint::read(&folder).unwrap();
        change(&mut checkpoint);
        checkpoint.write(&folder).unwrap();
        let cause = refusal(&files(data_dir.path()));
        assert_eq!(cause, "it is damaged: store/checkpoint holds numbers that no store writes");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let mut checkpoint = b"tutti store\n\x02\0\0\0whatever a later release keeps".to_vec();
    checkpoint.extend(crc32fast::hash(&checkpoint).to_le_bytes());
    assert_eq!(
        refusal(&[("checkpoint".into(), checkpoint)].into()),
        "it has format 2, and this release reads format 1: run the release that wrote it"
    );
}
