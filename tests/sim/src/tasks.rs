//! Runs the modelled clients as futures on simulated time, so that they read like the real ones.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use crate::{
    client::ProcessId,
    world::{Due, World},
};

pub type TaskId = usize;

pub struct Task {
    /// It dies with this process.
    process: Option<ProcessId>,
    future: Option<Pin<Box<dyn Future<Output = ()>>>>,
    ended: bool,
    joiner: Option<TaskId>,
}

/// The world, as a task holds it.
#[derive(Clone)]
pub struct Sim(pub Rc<RefCell<World>>);

/// A task's result to come.
pub struct Handle<T> {
    task: TaskId,
    result: Rc<Cell<Option<T>>>,
}

impl World {
    pub fn spawn<F: Future + 'static>(
        &mut self,
        process: Option<ProcessId>,
        body: impl FnOnce(Sim) -> F,
    ) -> Handle<F::Output> {
        let (task, result) = (self.tasks.len(), Rc::new(Cell::new(None)));
        let (body, slot) = (body(Sim(self.me.upgrade().expect("the world exists"))), result.clone());
        let future = Box::pin(async move { slot.set(Some(body.await)) });
        let ended = process.is_some_and(|process| !self.processes[process].alive);
        self.tasks.push(Task { process, future: Some(future), ended, joiner: None });
        self.wake(task);
        Handle { task, result }
    }

    pub fn wake(&mut self, task: TaskId) {
        self.schedule(0, Due::Wake(task));
    }

    pub fn end_tasks_of(&mut self, process: ProcessId) {
        for task in 0..self.tasks.len() {
            if self.tasks[task].process == Some(process) {
                self.end_task(task);
            }
        }
    }

    fn end_task(&mut self, task: TaskId) {
        self.tasks[task].ended = true;
        if let Some(joiner) = self.tasks[task].joiner.take() {
            self.wake(joiner);
        }
    }
}

impl Sim {
    pub fn with<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        act(&mut self.0.borrow_mut())
    }

    /// Does the next thing on the agenda, if there is one.
    pub fn step(&self) -> bool {
        let Some(((time, _), due)) = self.with(|w| w.agenda.pop_first()) else { return false };
        self.with(|w| w.now = time);
        match due {
            Due::Act(act) => self.with(act),
            Due::Wake(task) => self.poll(task),
        }
        true
    }

    fn poll(&self, task: TaskId) {
        let future = self.with(|w| {
            w.running = task;
            w.tasks[task].future.take().filter(|_| !w.tasks[task].ended)
        });
        let Some(mut future) = future else { return };
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(()) => self.with(|w| w.end_task(task)),
            Poll::Pending => self.with(|w| w.tasks[task].future = Some(future)),
        }
    }

    /// Asks `ready` now and whenever the task is woken, for at most `within_ms`.
    pub async fn until<T>(
        &self,
        within_ms: u64,
        mut ready: impl FnMut(&mut World) -> Option<T>,
    ) -> Option<T> {
        if let Some(value) = self.with(&mut ready) {
            return Some(value);
        }
        let alarm = self.with(|w| w.schedule(within_ms, Due::Wake(w.running)));
        let mut check = |w: &mut World| match ready(w) {
            None if w.agenda.contains_key(&alarm) => Poll::Pending,
            value => {
                w.agenda.remove(&alarm);
                Poll::Ready(value)
            }
        };
        poll_fn(|_| self.with(&mut check)).await
    }

    pub async fn sleep(&self, ms: impl FnOnce(&mut World) -> u64) {
        let ms = self.with(ms);
        self.until(ms, |_| None::<()>).await;
    }

    /// None if the task's process died, or time ran out. The task goes on regardless.
    pub async fn join<T>(&self, handle: Handle<T>, within_ms: u64) -> Option<T> {
        let ended = |w: &mut World| {
            w.tasks[handle.task].joiner = Some(w.running);
            w.tasks[handle.task].ended.then_some(())
        };
        self.until(within_ms, ended).await;
        handle.result.take()
    }
}
