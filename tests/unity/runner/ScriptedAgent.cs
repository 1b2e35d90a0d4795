// An agent whose observations and masks come from a script, whatever it does.
using System;
using System.Collections.Generic;
using System.Linq;
using Google.Protobuf;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.CommunicatorObjects;
using Unity.MLAgents.Sensors;

namespace Unity.MLAgents;

class ScriptedAgent : Agent
{
    public Script Script;
    public Step[][] Episodes;
    public readonly List<List<Decision>> Decisions = new();
    int m_Episode = -1, m_Step, m_TicksSinceDecision;
    bool m_HasAsked;

    public bool HasFinished => m_Episode >= Episodes.Length; // it then plays its script again, unrecorded
    Step[] Episode => Episodes[Math.Max(m_Episode, 0) % Episodes.Length];
    public Step Current => Episode[Math.Min(m_Step, Episode.Length - 1)];

    public override void OnEpisodeBegin()
    {
        (m_Episode, m_Step, m_HasAsked) = (m_Episode + 1, 0, false);
        if (!HasFinished) Decisions.Add(new());
    }

    public override void Heuristic(in ActionBuffers actions) { }

    public override void WriteDiscreteActionMask(IDiscreteActionMask mask)
    {
        for (int branch = 0, flag = 0; branch < Script.Branches.Length; branch++)
            for (int choice = 0; choice < Script.Branches[branch]; choice++)
                mask.SetActionEnabled(branch, choice, !Current.Forbidden[flag++]);
    }

    public override void CollectObservations(VectorSensor unused) => m_HasAsked = true;

    public override void OnActionReceived(ActionBuffers actions)
    {
        if (m_HasAsked)
        {
            float[] action = [.. actions.DiscreteActions.Select(choice => (float)choice), .. actions.ContinuousActions.ToArray()];
            if (!HasFinished) Decisions[^1].Add(new Decision(MessageToTrainer(), action));
            (m_Step, m_TicksSinceDecision, m_HasAsked) = (m_Step + 1, 0, false);
        }
        // Where the Decision Period allows, an episode ends between two decisions, as most do in a real game.
        if (m_Step == Episode.Length && ++m_TicksSinceDecision >= Math.Min(2, Script.DecisionPeriod))
            EndEpisode();
    }

    byte[] MessageToTrainer()
    {
        var message = new AgentInfoProto();
        message.ActionMask.AddRange(Current.Forbidden);
        message.Observations.AddRange(sensors.Select(sensor => sensor.GetObservationProto(new ObservationWriter())));
        return message.ToByteArray();
    }
}
