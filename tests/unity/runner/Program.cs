// `runner.dll REPLY.json [MODEL.onnx]`, with a Script as JSON on standard input.
// Agents see what the script says, and act through Unity's policy and ModelRunner. Without a model they play zeros.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text.Json;
using Google.Protobuf;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;
using UnityEngine;
#if KIT_BARRACUDA
using Unity.Barracuda;
using ModelAsset = Unity.Barracuda.NNModel;
using Checks = Unity.MLAgents.Inference.BarracudaModelParamLoader;
#elif KIT_2_1
using Unity.Sentis;
using Checks = Unity.MLAgents.Inference.SentisModelParamLoader;
#else
using Unity.InferenceEngine;
using Checks = Unity.MLAgents.Inference.SentisModelParamLoader;
#endif

namespace Unity.MLAgents;

record SensorPlan(string Kind, string Name, int[] Shape, bool Png, int Stacks);

record Step(float[][] Values, bool[] Forbidden); // the values of each sensor; a flag for each choice of all branches

record Script(SensorPlan[] Sensors, int[] Branches, int Continuous, int DecisionPeriod, Step[][][] Agents); // [agent][episode][step]

record Decision(byte[] Message, float[] Action); // what a trainer would have been sent, and what the model played

class Reply
{
    public string Package => Academy.k_PackageVersion;
    public byte[] BrainParameters { get; set; }
    public List<string> FailedChecks { get; } = new(); // what the Inspector would show
    public List<string> Errors { get; } = new();
    public List<List<List<Decision>>> Decisions { get; } = new(); // [agent][episode][step]
}

// In this namespace it hides the engine's loader, which wants an asset that the Editor has made.
static class ModelLoader
{
    public static Model Imported;
    public static Model Load(ModelAsset asset) => Imported;
}

static class Program
{
    static void Main(string[] args)
    {
        var (reply, log) = (new Reply(), new StringWriter());
        var script = JsonSerializer.Deserialize<Script>(Console.OpenStandardInput());
        ModelLoader.Imported = args.Length > 1 ? Kit.Engine.Import(args[1], new()) : null;
        Debug.Out = log;
        Time.captureFramerate = 50;
        PlayerLoop.Run(root => Populate(root, script, reply, log));
        reply.Errors.AddRange(Kit.Program.Errors);
        reply.Errors.AddRange(log.ToString().Split("Error: ").Skip(1));
        File.WriteAllText(args[0], JsonSerializer.Serialize(reply));
    }

    static void Populate(GameObject root, Script script, Reply reply, StringWriter log)
    {
        var asset = ModelLoader.Imported == null ? null : new ModelAsset();
        var agents = new List<ScriptedAgent>();
        foreach (var episodes in script.Agents)
        {
            var body = new GameObject("Agent", root);
            var behaviour = body.AddComponent<BehaviorParameters>();
            behaviour.BrainParameters.VectorObservationSize = 0;
            behaviour.BrainParameters.ActionSpec = new ActionSpec(script.Continuous, script.Branches);
            behaviour.Model = asset;
            var agent = body.AddComponent<ScriptedAgent>();
            (agent.Script, agent.Episodes) = (script, episodes);
            body.AddComponent<ScriptedSensors>().Agent = agent;
            body.AddComponent<DecisionRequester>().DecisionPeriod = script.DecisionPeriod;
            agents.Add(agent);
            reply.Decisions.Add(agent.Decisions);
        }
        var referee = new GameObject("Referee", root).AddComponent<Referee>();
        referee.AtStart = () => Inspect(agents[0], reply);
        referee.IsOver = () => agents.All(agent => agent.HasFinished) || log.ToString().Contains("Error: ");
    }

    static void Inspect(ScriptedAgent agent, Reply reply)
    {
        var brain = agent.GetComponent<BehaviorParameters>().BrainParameters;
        reply.BrainParameters = brain.ActionSpec.ToBrainParametersProto("A", true).ToByteArray();
        if (ModelLoader.Imported is not { } model) return;
        var sensors = agent.sensors.ToArray();
        var failed = Checks.CheckModel(model, brain, sensors, [], 0, BehaviorType.InferenceOnly);
#if !KIT_BARRACUDA // 2.0 has no Deterministic Inference
        failed = failed.Concat(Checks.CheckModel(model, brain, sensors, [], 0, BehaviorType.InferenceOnly, true));
#endif
        reply.FailedChecks.AddRange(failed.Select(check => $"{check.CheckType}: {check.Message}").Distinct());
    }
}

class Referee : MonoBehaviour
{
    public Action AtStart;
    public Func<bool> IsOver;

    void Start() => AtStart();

    void Update()
    {
        if (IsOver()) Application.Quit();
    }
}
