//! Finds the primary that a majority of the topology views reports for each slot. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::routing_table::find_slot_owner;
use crate::redis::keyspace::SLOT_COUNT;
use crate::redis::url::Address;
use crate::time::Timestamp;

pub(super) struct SlotAssignment {
    pub slots: std::ops::Range<u16>,
    pub primary: Address,
    pub replicas: Vec<Address>,
}

/// The topology that one node reports.
pub(super) struct TopologyView {
    pub sent_at: Timestamp,
    /// The node's id, if the node has a vote. One node can have several addresses.
    pub voter_id: Option<String>,
    pub voter_count: usize,
    /// In slot order.
    pub assignments: Vec<SlotAssignment>,
    pub peers: Vec<Address>,
    pub is_cluster: bool,
}

impl TopologyView {
    fn find_assignment(&self, slot: u16) -> Option<&SlotAssignment> {
        let index = self.assignments.partition_point(|assignment| assignment.slots.end <= slot);
        self.assignments.get(index).filter(|assignment| assignment.slots.contains(&slot))
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct SlotMap {
    /// The first slot of each range, in order, and its primary.
    pub owners: Vec<(u16, Option<Address>)>,
    pub replicas: BTreeMap<Address, BTreeSet<Address>>,
    pub is_cluster: bool,
}

impl Default for SlotMap {
    fn default() -> Self {
        Self { owners: vec![(0, None)], replicas: BTreeMap::new(), is_cluster: false }
    }
}

pub(super) struct QuorumResult {
    pub slot_map: SlotMap,
    /// For each primary with a quorum, the time of the oldest view that the quorum needs.
    pub confirmed_at: BTreeMap<Address, Timestamp>,
}

/// A slot without a quorum keeps its owner in `previous`, whose confirmation then expires.
pub(super) fn count_votes(views: &[&TopologyView], previous: &SlotMap) -> QuorumResult {
    let mut voter_ids = BTreeSet::new();
    let mut votes = views.to_vec();
    votes.retain(|view| view.voter_id.as_ref().is_some_and(|id| voter_ids.insert(id)));
    let quorum = votes.iter().map(|view| view.voter_count).fold(votes.len(), usize::max) / 2 + 1;

    let ranges = votes.iter().flat_map(|view| &view.assignments).map(|each| &each.slots);
    let mut boundaries: BTreeSet<_> = ranges.flat_map(|slots| [slots.start, slots.end]).collect();
    boundaries.extend(previous.owners.iter().map(|owner| owner.0));

    let is_cluster = votes.first().map_or(previous.is_cluster, |view| view.is_cluster);
    let mut slot_map = SlotMap { owners: Vec::new(), replicas: BTreeMap::new(), is_cluster };
    let mut confirmed_at = BTreeMap::new();
    for &slot in boundaries.range(..SLOT_COUNT) {
        let mut by_primary = BTreeMap::<_, Vec<_>>::new();
        for (view, assignment) in votes.iter().filter_map(|v| Some((v, v.find_assignment(slot)?))) {
            by_primary.entry(&assignment.primary).or_default().push((view.sent_at, assignment));
        }
        let mut owner = find_slot_owner(&previous.owners, slot).clone();
        let elected = by_primary.into_iter().find(|(_, votes)| votes.len() >= quorum);
        if let Some((primary, mut majority)) = elected {
            let replicas = majority.iter().flat_map(|(_, assignment)| &assignment.replicas);
            slot_map.replicas.insert(primary.clone(), replicas.cloned().collect());
            majority.sort_by_key(|&(sent_at, _)| std::cmp::Reverse(sent_at));
            confirmed_at.insert(primary.clone(), majority[quorum - 1].0);
            owner = Some(primary.clone());
        }
        slot_map.owners.push((slot, owner));
    }
    slot_map.owners.dedup_by(|next, last| next.1 == last.1);
    QuorumResult { slot_map, confirmed_at }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_address(port: u16) -> Address {
        Address { host: "node".into(), port }
    }

    /// Each view is a voter's id, which is also the view's time, and its first slots with their ports.
    fn count(voter_count: usize, views: &[(i64, &[(u16, u16)])]) -> QuorumResult {
        let build_view = |&(id, owners): &(i64, &[(u16, u16)])| {
            let ends = owners.iter().skip(1).map(|owner| owner.0).chain([SLOT_COUNT]);
            let assignments = owners.iter().zip(ends).map(|(&(start, port), end)| SlotAssignment {
                slots: start..end,
                primary: to_address(port),
                replicas: Vec::new(),
            });
            TopologyView {
                sent_at: Timestamp::from_secs(id),
                voter_id: Some(id.to_string()),
                voter_count,
                assignments: assignments.collect(),
                peers: Vec::new(),
                is_cluster: true,
            }
        };
        let views: Vec<_> = views.iter().map(build_view).collect();
        count_votes(&views.iter().collect::<Vec<_>>(), &SlotMap::default())
    }

    #[test]
    fn partitioned_primary_has_no_quorum_even_with_two_addresses() {
        let result = count(3, &[(1, &[(0, 1)]), (1, &[(0, 1)])]);
        assert_eq!((result.slot_map.owners, result.confirmed_at.len()), (vec![(0, None)], 0));
    }

    #[test]
    fn two_standalone_primaries_have_no_quorum() {
        assert!(count(1, &[(1, &[(0, 1)]), (2, &[(0, 2)])]).confirmed_at.is_empty());
    }

    #[test]
    fn confirmation_time_is_the_oldest_vote_that_the_quorum_needs() {
        let result = count(3, &[(10, &[(0, 1)]), (30, &[(0, 1)]), (20, &[(0, 1)])]);
        assert_eq!(result.confirmed_at[&to_address(1)], Timestamp::from_secs(20));
    }

    #[test]
    fn disagreement_on_a_migrating_slot_leaves_the_primaries_confirmed() {
        let owners = [100, 101, 102].map(|boundary| [(0, 1), (boundary, 2)]);
        let result = count(3, &[(1, &owners[0]), (2, &owners[1]), (3, &owners[2])]);
        assert_eq!(result.slot_map.owners, [(0, Some(to_address(1))), (101, Some(to_address(2)))]);
        assert_eq!(result.confirmed_at.len(), 2);
    }
}
